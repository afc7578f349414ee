#include "runtime/cpu/compare.h"

namespace pippin::test {
namespace {

struct Sizes {
  int steps, batch, depth, width;
};

std::string layer(std::string_view kind, int gates, Sizes s, std::string_view options,
                  std::string_view type = "f32") {
  const bool has_cell = kind == "lstm";
  return format_text(R"(input x: {0}[{1},{2},{3}]
                        input h: {0}[{2},{4}]
                        input c: {0}[{2},{4}]
                        input w: {0}[{5},{3}]
                        r = mul({0}[{5},{4}] {{random 2}}, {0}[] {{0.25}})
                        last, all{6} = {7}(x, w, r, {0}[{5}] {{random 3}}, {0}[{5}] {{random 4}}, h{8}{9})
                        output y = neg(last)
                        output z = neg(all)
                        {10})",
                     type, s.steps, s.batch, s.depth, s.width, gates * s.width,
                     has_cell ? ", cell" : "", kind, has_cell ? ", c" : "", options,
                     has_cell ? "output state = neg(cell)" : "");
}

TEST(CpuRecurrent, EveryKindInBothDirections) {
  for (const Sizes& sizes : {Sizes{1, 1, 5, 1}, {4, 1, 9, 17}, {3, 5, 2, 8}, {2, 50, 3, 35}}) {
    for (const std::string options : {"", ", reverse=true"}) {
      expect_fast(layer("lstm", 4, sizes, options));
      expect_fast(layer("gru", 3, sizes, options));
      expect_fast(layer("gru", 3, sizes, options + ", reset_after=true"));
      expect_fast(layer("rnn_tanh", 1, sizes, options));
      expect_fast(layer("rnn_relu", 1, sizes, options));
    }
  }
}

TEST(CpuRecurrent, RoundsHalfPrecisionResults) {
  expect_fast(layer("lstm", 4, {3, 2, 5, 9}, "", "f16"), 1e-3);
}

}  // namespace
}  // namespace pippin::test
