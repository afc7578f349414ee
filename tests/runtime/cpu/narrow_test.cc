// Float layers whose weights stay compressed.
#include <random>

#include "base/thread_pool.h"
#include "ir/text.h"
#include "runtime/cpu/compare.h"
#include "runtime/cpu/vector_widths.h"

namespace pippin::test {
namespace {

// Integers of a type such as "i4" or "u8", over its whole range.
std::string codes(std::string_view type, const Ints& shape) {
  const int bits = type[1] - '0', least = type[0] == 'i' ? -(1 << (bits - 1)) : 0;
  std::mt19937 random(shape.size());
  Ints values(element_count(shape));
  for (int64_t& value : values) value = least + static_cast<int64_t>(random() % (1u << bits));
  return format_text("{}{} {{{}}}", type, shape, join(values));
}

std::string floats(const Ints& shape, std::string_view type = "f32") {
  return format_text("{}{} {{random 5}}", type, shape);
}

std::string affine(std::string_view type, const Ints& shape, const Ints& blocks, const Ints& block,
                   std::string_view scale_type = "f32") {
  return format_text("dequantize({}, {}, {}, block={})", codes(type, shape),
                     floats(blocks, scale_type), codes(type, blocks), block);
}

std::string palette(int bits, const Ints& shape, Ints groups) {
  groups.insert(groups.end(), {1 << bits, 1});
  return format_text("depalettize({}, {})", codes(format_text("u{}", bits), shape), floats(groups));
}

// Also checks that the weight is `held` so, at every vector width.
void expect_narrow(const std::string& text, std::string_view held) {
  expect_fast(text);
  for (const cpu::Kernels& kernels : stand_in_kernels()) {
    const std::string choice = choices_of(text, kernels);
    EXPECT_NE(choice.find(format_text(": {},", held)), std::string::npos) << choice;
  }
}

// `weight` is [depth, columns] if `transposed`, and otherwise the other way round.
void expect_linear(const std::string& weight, int depth, int columns, std::string_view held,
                   bool transposed = false, const Ints& row_counts = {1, 7}) {
  for (const int64_t rows : row_counts) {
    expect_narrow(format_text(R"(input x: f32[{0},{1}]
                                 input r: f32[{0},{2}]
                                 stored = {3}
                                 w = cast(stored, to=f32)
                                 y = linear(x, w, f32[{2}] {{random 2}}, transposed={4})
                                 sum = add(y, r)
                                 output z = relu(sum))",
                              rows, depth, columns, weight, transposed),
                  held);
  }
}

std::string halves(const Ints& shape) {
  return format_text("reshape({}, shape={})", floats({element_count(shape)}, "f16"), shape);
}

TEST(CpuNarrow, Halves) {
  expect_linear(halves({81, 150}), 150, 81, "f16", false, {1, 2, 3, 4, 13});
  expect_linear(halves({1100, 64}), 1100, 64, "f16", true);
}

TEST(CpuNarrow, EveryKindOfHalf) {
  std::string elements = "inf, -inf, nan, 6e-8, -3e-5, 65504";
  for (int i = 6; i < 8192; ++i) elements += ", 0";
  const std::string text = format_text(R"(input x: f32[1,1]
                                          w = cast(f16[8192,1] {{{}}}, to=f32)
                                          y = linear(x, w, f32[8192] {{0}})
                                          output all = neg(y)
                                          output tiny = slice(y, starts=[0,3], sizes=[1,2], steps=[1,1]))",
                                       elements);
  expect_narrow(text, "f16");
}

TEST(CpuNarrow, AffineOfEachWidth) {
  for (const auto& [type, held] : {std::pair("i8", "int8"),
                                   {"u8", "int8"},
                                   {"i6", "int8"},
                                   {"i4", "int4"},
                                   {"u4", "int4"},
                                   {"i3", "int4"},
                                   {"u2", "int2"},
                                   {"u1", "int1"}}) {
    expect_linear(affine(type, {70, 131}, {70, 1}, {1, 131}), 131, 70, held);
  }
}

TEST(CpuNarrow, AffineInAnyBlocks) {
  expect_linear(affine("i8", {70, 131}, {1, 1}, {70, 131}), 131, 70, "int8");
  expect_linear(affine("u4", {70, 1100}, {70, 35}, {1, 32}), 1100, 70, "int4", false, {1, 3, 9});
  expect_linear(affine("i4", {70, 131}, {24, 11}, {3, 13}), 131, 70, "int4");
  expect_linear(affine("u4", {400, 70}, {20, 70}, {20, 1}), 400, 70, "int4", true);
  expect_linear(affine("i8", {131, 70}, {1, 70}, {131, 1}), 131, 70, "int8", true);
  expect_linear(affine("i4", {70, 131}, {70, 9}, {1, 16}, "f16"), 131, 70, "int4");
  expect_linear(format_text("dequantize({}, {}, {}, block=[1,16])", codes("i4", {70, 128}),
                            floats({70, 8}), floats({70, 8})),
                128, 70, "int4");
  expect_linear(format_text("dequantize({}, {}, u8[] {{8}}, block=[1,16])", codes("u4", {70, 128}),
                            floats({70, 8})),
                128, 70, "int4");
  // A scale for each input would take as much room as floats do.
  expect_linear(affine("i8", {70, 131}, {1, 131}, {70, 1}), 131, 70, "f32");
}

TEST(CpuNarrow, AReshapedWeightKeepsItsBlocks) {
  expect_narrow(format_text(R"(input x: f32[2,128]
                               blocks = {}
                               w = reshape(blocks, shape=[70,128])
                               output y = matmul(x, w, transpose_b=true))",
                            affine("i4", {280, 32}, {280, 1}, {1, 32})),
                "int4");
}

TEST(CpuNarrow, Palettes) {
  for (const auto& [bits, held] : {std::pair(1, "palette1"),
                                   {2, "palette2"},
                                   {3, "palette4"},
                                   {4, "palette4"},
                                   {6, "palette8"},
                                   {8, "palette8"}}) {
    expect_linear(palette(bits, {70, 131}, {1, 1}), 131, 70, held);
  }
  expect_linear(palette(4, {80, 131}, {5, 1}), 131, 80, "palette4");
  expect_linear(palette(4, {70, 132}, {14, 3}), 132, 70, "palette4");
  expect_linear(palette(6, {132, 70}, {2, 7}), 132, 70, "palette8", true);
}

TEST(CpuNarrow, AnIndexPastThePaletteIsAnError) {
  const Graph graph = parse_graph(format_text(R"(input x: f32[1,131]
                                                 w = depalettize({}, f32[1,1,9,1] {{random 1}})
                                                 output y = matmul(x, w, transpose_b=true))",
                                              codes("u4", {70, 131})));
  cpu::Executor executor(graph, std::make_shared<ThreadPool>(2));
  EXPECT_TRUE(refuses([&] { run_on(executor, random_inputs(graph)); }, "outside a palette of 9"));
}

TEST(CpuNarrow, BatchesOfMatrices) {
  expect_narrow(format_text("input a: f32[3,2,60]\n w = {}\n output y = matmul(a, w)",
                            affine("i4", {3, 60, 50}, {3, 3, 50}, {1, 20, 1})),
                "int4");
}

TEST(CpuNarrow, Convolutions) {
  const auto conv = [](const std::string& weight, int size, int groups = 1) {
    return format_text(R"(input x: f32[1,{0},{1},{1}]
                          w = {2}
                          output y = conv(x, w, f32[96] {{random 2}}, groups={3},
                                          strides=[1,1], dilations=[1,1], pads_before=[0,0], pads_after=[0,0]))",
                       48 * groups, size, weight, groups);
  };
  const Ints shape = {96, 48, 3, 3};
  // At the larger size, a float weight would be expanded for Winograd's method.
  for (const int size : {3, 18}) {
    expect_narrow(conv(affine("i8", shape, {96, 1, 1, 1}, {1, 48, 3, 3}), size), "int8");
  }
  expect_narrow(conv(affine("i4", shape, {96, 3, 1, 1}, {1, 16, 3, 3}), 5, 2), "int4");
  expect_narrow(conv(affine("i4", shape, {96, 3, 1, 1}, {1, 20, 3, 3}), 5), "int4");
  expect_narrow(conv(palette(4, shape, {6, 1, 1, 1}), 5), "palette4");
  expect_fast(conv(affine("i4", shape, {96, 3, 3, 3}, {1, 16, 1, 1}), 5));
}

}  // namespace
}  // namespace pippin::test
