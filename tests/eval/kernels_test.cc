// Each expected value here is worked out from the op's definition.
#include "base/format.h"
#include "eval/evaluate.h"
#include "eval/interpreter.h"
#include "eval/resize_taps.h"
#include "ir/ops/layout.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin {
namespace {

Tensors results_of(std::string_view program) { return eval::run(parse_graph(program), {}); }

Tensor result_of(const std::string& call) { return results_of("output y = " + call)[0]; }

struct Case {
  const char* call;
  const char* expected;
};

void expect_results(std::initializer_list<Case> cases) {
  for (const auto& [call, expected] : cases) {
    SCOPED_TRACE(call);
    EXPECT_NO_THROW(EXPECT_TRUE(test::agree(result_of(call), test::tensor(expected), 2e-6)));
  }
}

::testing::AssertionResult stops(const std::string& call, std::string_view message) {
  return test::refuses([&] { result_of(call); }, message);
}

TEST(Kernels, Core) {
  expect_results({
      {"iota(count=3, dtype=f16)", "f16[3] {0, 1, 2}"},
      {"dim_tensor(values=[4,5], shape=[2,1], dtype=i32)", "i32[2,1] {4, 5}"},
  });
  EXPECT_TRUE(results_of("assert(bool[2] {1, 1}, message=\"no\")").empty());
  EXPECT_TRUE(test::refuses([] { results_of("assert(bool[2] {1, 0}, message=\"too {big}\")"); },
                            "too {big}"));
}

TEST(Kernels, Unary) {
  expect_results({
      {"round(f32[4] {0.5, 1.5, 2.5, -2.6})", "f32[4] {0, 2, 2, -3}"},
      {"sign(f64[4] {-2, 0, 3, nan})", "f64[4] {-1, 0, 1, nan}"},
      {"relu(f32[3] {-1, 2, nan})", "f32[3] {0, 2, nan}"},
      {"gelu(f32[2] {1, -2})", "f32[2] {0.8413447, -0.0455003}"},
      {"gelu_tanh(f32[2] {1, -2})", "f32[2] {0.8411920, -0.0454023}"},
      {"silu(f32[2] {1, -200})", "f32[2] {0.7310586, 0}"},
      {"softplus(f32[3] {0, 200, -200})", "f32[3] {0.6931472, 200, 0}"},
      {"hard_swish(f32[3] {-4, 1.5, 4})", "f32[3] {0, 1.125, 4}"},
      {"hard_sigmoid(f32[3] {-4, 1, 4}, alpha=0.2, beta=0.5)", "f32[3] {0, 0.7, 1}"},
      {"elu(f32[2] {-1, 1}, alpha=2)", "f32[2] {-1.2642411, 1}"},
      {"clamp(f32[2] {-1, 9}, alpha=5, beta=2)", "f32[2] {2, 2}"},
      {"is_inf(f16[3] {-inf, nan, 65504})", "bool[3] {1, 0, 0}"},
      {"abs(i8[2] {-128, -3})", "i8[2] {-128, 3}"},
      {"not(u8[2] {0, 5})", "u8[2] {255, 250}"},
      {"not(bool[2] {0, 1})", "bool[2] {1, 0}"},
  });
}

TEST(Kernels, BinaryBroadcasts) {
  expect_results({
      {"sub(f32[2,1] {10, 20}, f32[3] {1, 2, 3})", "f32[2,3] {9, 8, 7, 19, 18, 17}"},
      {"add(i32[2,1,2] {1, 2, 3, 4}, i32[2,1] {10, 20})",
       "i32[2,2,2] {11, 12, 21, 22, 13, 14, 23, 24}"},
      {"mul(f32[0,3] {}, f32[3] {1})", "f32[0,3] {}"},
      {"select(bool[2,1] {1, 0}, i16[2] {1, 2}, i16[] {7})", "i16[2,2] {1, 2, 7, 7}"},
      {"max(f32[3] {nan, 1, 5}, f32[3] {1, nan, 2})", "f32[3] {nan, nan, 5}"},
      {"less(f32[2] {1, nan}, f32[] {2})", "bool[2] {1, 0}"},
      {"add(f16[] {2048}, f16[2] {1, 3})", "f16[2] {2048, 2052}"},
  });
}

TEST(Kernels, IntegersWrap) {
  expect_results({
      {"add(i8[] {127}, i8[] {1})", "i8[] {-128}"},
      {"add(i64[] {9223372036854775807}, i64[] {1})", "i64[] {-9223372036854775808}"},
      {"div(i64[] {-9223372036854775808}, i64[] {-1})", "i64[] {-9223372036854775808}"},
      {"rem(i64[] {-9223372036854775808}, i64[] {-1})", "i64[] {0}"},
      {"greater(u64[] {18446744073709551615}, u64[] {1})", "bool[] {1}"},
      {"pow(i32[5] {3, 2, 2, -1, 0}, i32[5] {4, 32, -1, -3, 0})", "i32[5] {81, 0, 0, -1, 1}"},
      {"shift_left(u8[3] {129}, u8[3] {1, 8, 200})", "u8[3] {2, 0, 0}"},
      {"shift_right(i32[3] {-8}, i32[3] {1, 99, -1})", "i32[3] {-4, -1, -1}"},
  });
}

TEST(Kernels, DivisionRoundsAsNamed) {
  expect_results({
      {"div(i32[3] {7, -7, 7}, i32[3] {2, 2, -2})", "i32[3] {3, -3, -3}"},
      {"floor_div(i32[3] {7, -7, -6}, i32[] {2})", "i32[3] {3, -4, -3}"},
      {"rem(i32[2] {-7, 7}, i32[2] {3, -3})", "i32[2] {-1, 1}"},
      {"mod(i32[3] {-7, 7, -6}, i32[3] {3, -3, 3})", "i32[3] {2, -2, 0}"},
      {"mod(f32[] {-7.5}, f32[] {2})", "f32[] {0.5}"},
      {"floor_div(f32[3] {1, -1, 1}, f32[3] {0.1, 4, 0})", "f32[3] {9, -1, inf}"},
  });
  EXPECT_TRUE(stops("mod(u8[] {1}, u8[] {0})", "division by zero"));
}

TEST(Kernels, Quantization) {
  expect_results({
      {"quantize(f32[4] {1, 3, 999, -999}, f32[] {2}, u8[] {11})", "u8[4] {11, 13, 255, 0}"},
      {"dequantize(i8[2,2] {-128, 0, 1, 2}, f32[2,1] {0.5, 2}, i8[] {1})",
       "f32[2,2] {-64.5, -0.5, 0, 2}"},
      {"cast(f32[3] {-1.9, 300, nan}, to=i8)", "i8[3] {-1, 127, 0}"},
  });
}

TEST(Kernels, Layout) {
  expect_results({
      {"transpose(u8[1,2,3] {1, 2, 3, 4, 5, 6}, perm=[2,0,1])", "u8[3,1,2] {1, 4, 2, 5, 3, 6}"},
      {"broadcast(f64[2,1] {1, 2}, shape=[1,2,2])", "f64[1,2,2] {1, 1, 2, 2}"},
      {"concat(f16[2,1] {1, 2}, f16[2,0] {}, f16[2,2] {3, 4, 5, 6}, axis=1)",
       "f16[2,3] {1, 3, 4, 2, 5, 6}"},
      {"slice(i32[2,3] {1, 2, 3, 4, 5, 6}, starts=[1,2], sizes=[2,2], steps=[-1,-2])",
       "i32[2,2] {6, 4, 3, 1}"},
      {"slice_update(i32[4] {0}, i32[2] {1, 2}, starts=[3], steps=[-2])", "i32[4] {0, 2, 0, 1}"},
      {"pad(i32[1,1] {1}, i32[] {9}, before=[1,0], after=[0,1])", "i32[2,2] {9, 9, 1, 9}"},
      {"pad(i32[0] {}, i32[] {9}, before=[1], after=[1])", "i32[2] {9, 9}"},
      {"pad(i32[3] {1, 2, 3}, i32[] {0}, before=[4], after=[1], mode=reflect)",
       "i32[8] {1, 2, 3, 2, 1, 2, 3, 2}"},
      {"pad(i32[2] {1, 2}, i32[] {0}, before=[3], after=[1], mode=wrap)",
       "i32[6] {2, 1, 2, 1, 2, 1}"},
      {"pad(i32[1,2] {1, 2}, i32[] {0}, before=[1,0], after=[0,1], mode=edge)",
       "i32[2,3] {1, 2, 2, 1, 2, 2}"},
  });
}

TEST(Kernels, ReshapeSharesItsElements) {
  const Tensor x = test::random_tensor(DType::kF32, {2, 3});
  EXPECT_EQ(eval::evaluate(Reshape{{6}}, {&x, 1})[0].bytes(), x.bytes());
}

TEST(Kernels, GatherAndScatter) {
  expect_results({
      {"gather(i32[2,3] {1, 2, 3, 4, 5, 6}, i32[2] {-1, 0}, axis=1)", "i32[2,2] {3, 1, 6, 4}"},
      {"gather_elements(i32[2,3] {1, 2, 3, 4, 5, 6}, i64[1,2] {1, 0})", "i32[1,2] {4, 2}"},
      {"gather_nd(i32[2,2] {1, 2, 3, 4}, i64[2,1] {1, 0})", "i32[2,2] {3, 4, 1, 2}"},
      {"gather_nd(i32[2,2] {1, 2, 3, 4}, i64[2,1] {1, 0}, batch_rank=1)", "i32[2] {2, 3}"},
      {"scatter_elements(f32[3] {1}, i64[3] {0, 0, -1}, f32[3] {2, 3, 4}, mode=add)",
       "f32[3] {6, 1, 5}"},
      {"scatter_nd(i8[2,2] {0}, i64[2,1] {1, 1}, i8[2,2] {1, 2, 3, 4})", "i8[2,2] {0, 0, 3, 4}"},
      {"non_zero(bool[2,2] {0, 1, 1, 0}, count=n)", "i64[2,2] {0, 1, 1, 0}"},
      {"non_zero(bool[2] {0}, count=n)", "i64[0,1] {}"},
  });
  EXPECT_TRUE(stops("gather(f32[3] {0}, i64[] {3})", "index 3 is out of range"));
  EXPECT_TRUE(stops("gather_elements(f32[3] {0}, i64[1] {-4})", "index -4 is out of range"));
  EXPECT_TRUE(stops("scatter_nd(f32[3] {0}, i64[1,1] {7}, f32[1] {1})", "index 7 is out of range"));
}

TEST(Kernels, Products) {
  expect_results({
      {"matmul(i32[2,1,2] {1, 2, 3, 4}, i32[2,2] {1, 2, 3, 4})", "i32[2,1,2] {7, 10, 15, 22}"},
      {"matmul(f32[1,2] {1, 2}, f32[2,1,2] {1, 2, 3, 4}, transpose_b=true)", "f32[2,1,1] {5, 11}"},
      {"matmul(f32[1,0] {}, f32[0,2] {})", "f32[1,2] {0, 0}"},
      {"linear(f32[2] {1, 2}, f32[2,2] {1, 2, 3, 4}, f32[2] {10, 20})", "f32[2] {15, 31}"},
      {"linear(f32[2] {1, 2}, f32[2,2] {1, 2, 3, 4}, f32[2] {10, 20}, transposed=true)",
       "f32[2] {17, 30}"},
  });
}

TEST(Kernels, Attention) {
  // The scores are 0 and ln 3, so the weights are 1/4 and 3/4.
  expect_results({
      {"attention(f32[2,1] {2}, f32[2,1] {0, 1.0986123}, f32[2,1] {4, 8}, scale=0.5, causal=true)",
       "f32[2,1] {4, 7}"},
      {"attention(f32[2,1] {1}, f32[2,1] {0, 1.0986123}, f32[2,1] {4, 8}, f32[2,1] {-inf, 5})",
       "f32[2,1] {0, 7}"},
  });
}

TEST(Kernels, Norms) {
  expect_results({
      {"softmax(f32[2,2] {0, 1000, 1.0986123, 1000})", "f32[2,2] {0.25, 0.5, 0.75, 0.5}"},
      {"log_softmax(f32[2] {0, -1000})", "f32[2] {0, -1000}"},
      {"layer_norm(f32[2,2] {1, 5, 3, 3}, f32[2] {3, 6}, f32[] {1}, axis=1, epsilon=5)",
       "f32[2,2] {-1, 5, 1, 1}"},
  });
}

TEST(Kernels, Reductions) {
  expect_results({
      {"reduce_sum(i32[2,2,2] {1, 2, 3, 4, 5, 6, 7, 8}, axes=[0,2])", "i32[2] {14, 22}"},
      {"reduce_sum(f16[4096] {1}, axes=[0], keep_dims=true)", "f16[1] {4096}"},
      {"reduce_mean(i32[2] {-1, -2}, axes=[0])", "i32[] {-1}"},
      {"reduce_min(f32[3] {1, nan, 0}, axes=[0])", "f32[] {nan}"},
      {"reduce_max(bool[2,2] {0, 0, 0, 1}, axes=[1])", "bool[2] {0, 1}"},
      {"reduce_max(f32[0] {}, axes=[0])", "f32[] {-inf}"},
      {"reduce_min(i8[0] {}, axes=[0])", "i8[] {127}"},
      {"reduce_prod(i8[0] {}, axes=[0])", "i8[] {1}"},
      {"argmax(f32[2,3] {1, 3, 3, 9, nan, nan}, axis=1)", "i64[2] {1, 1}"},
      {"argmin(u8[2,2] {1, 3, 1, 2})", "i64[2] {0, 1}"},
      {"cumsum(i32[3] {1, 2, 3}, exclusive=true, reverse=true)", "i32[3] {5, 3, 0}"},
      {"cumprod(f32[2,2] {1, 2, 3, 4})", "f32[2,2] {1, 2, 3, 8}"},
  });
}

TEST(Kernels, TopKIsStableAndPutsNanOnTop) {
  const auto top = [](const char* largest) {
    return results_of(format_text(
        "v, i = top_k(f32[5] {{2, nan, 1, 2, 1}}, k=3, largest={})\noutput v\noutput i", largest));
  };
  EXPECT_EQ(top("true")[1].to_ints(), (Ints{1, 0, 3}));
  EXPECT_EQ(top("false")[1].to_ints(), (Ints{2, 4, 0}));
  EXPECT_EQ(top("false")[0].to_ints(), (Ints{1, 1, 2}));
}

TEST(Kernels, Convolutions) {
  expect_results({
      {"conv(f32[1,1,5] {1, 2, 3, 4, 5}, f32[1,1,2] {1, 10}, f32[1] {100}, strides=[2], "
       "dilations=[2], pads_before=[1], pads_after=[1])",
       "f32[1,1,3] {120, 142, 104}"},
      {"conv(f32[1,2,2,2] {1, 2, 3, 4, 5, 6, 7, 8}, f32[2,1,2,1] {1, 1, 1, -1}, f32[2] {0}, "
       "groups=2, strides=[1,1], dilations=[1,1], pads_before=[0,0], pads_after=[0,0])",
       "f32[1,2,1,2] {4, 6, -2, -2}"},
      {"conv_transpose(f32[1,1,2] {1, 2}, f32[1,2,3] {1, 2, 3, 0, 1, 0}, f32[2] {0, 10}, "
       "strides=[2], dilations=[1], pads_before=[1], pads_after=[-1])",
       "f32[1,2,5] {2, 5, 4, 6, 0, 11, 10, 12, 10, 10}"},
  });
}

TEST(Kernels, Pools) {
  // The windows are (pad, -1, -5) and (-5, -2, -2), then in ceil mode (-2, pad, overhang).
  const auto pool = [](const char* name, const char* options) {
    return result_of(
        format_text("{}(f32[1,1,4] {{-1, -5, -2, -2}}, kernel=[3], strides=[2], dilations=[1], "
                    "pads_before=[1], pads_after=[1]{})",
                    name, options));
  };
  EXPECT_EQ(pool("max_pool", "").to_ints(), (Ints{-1, -2}));
  EXPECT_EQ(pool("max_pool_index", "").to_ints(), (Ints{0, 2}));
  EXPECT_EQ(pool("average_pool", ", ceil_mode=true").to_ints(), (Ints{-3, -3, -2}));
  EXPECT_EQ(pool("average_pool", ", ceil_mode=true, count_padding=true").to_ints(),
            (Ints{-2, -3, -1}));
}

TEST(Kernels, Resize) {
  expect_results({
      {"resize(u8[2] {1, 2}, sizes=[5], coordinates=asymmetric, rounding=floor)",
       "u8[5] {1, 1, 1, 2, 2}"},
      {"resize(i32[4] {1, 2, 3, 4}, sizes=[2])", "i32[2] {1, 3}"},
      {"resize(i32[4] {1, 2, 3, 4}, sizes=[2], rounding=half_up)", "i32[2] {2, 4}"},
      {"resize(f32[2] {0, 4}, sizes=[4], mode=linear)", "f32[4] {0, 1, 3, 4}"},
      {"resize(f32[2,2] {0, 2, 4, 6}, sizes=[3,3], mode=linear, coordinates=align_corners)",
       "f32[3,3] {0, 1, 2, 2, 3, 4, 4, 5, 6}"},
      {"resize(f32[4] {0, 0, 32, 0}, sizes=[1], mode=cubic)", "f32[1] {19}"},
      {"resize(f32[4] {7, 0, 0, 14}, sizes=[2], mode=linear, antialias=true, exclude_outside=true)",
       "f32[2] {3, 6}"},
  });
}

TEST(ResizeTaps, StayInsideTheAxis) {
  const eval::ResizeTaps taps = eval::resize_taps({.mode = Interpolation::kLinear}, 0, 2, 4);
  EXPECT_EQ(taps.indices, (Ints{0, 0, 0, 1, 0, 1, 1, 1}));
  EXPECT_EQ(taps.weights, (Floats{0.25, 0.75, 0.75, 0.25, 0.25, 0.75, 0.75, 0.25}));
  EXPECT_TRUE(test::refuses([] { eval::resize_taps({.scales = {1e-30f}}, 0, 2, 4); }, "scale"));
}

TEST(Kernels, GridSample) {
  // The points are the centre, the right edge of the top row, and two pixels past that edge.
  const auto sample = [](const char* options) {
    return result_of(format_text("grid_sample(f32[1,1,2,2] {{4, 8, 12, 16}}, "
                                 "f32[1,1,3,2] {{0, 0, 1, -0.5, 3, -0.5}}{})",
                                 options))
        .to_ints();
  };
  EXPECT_EQ(sample(""), (Ints{10, 4, 0}));
  EXPECT_EQ(sample(", outside=border"), (Ints{10, 8, 8}));
  EXPECT_EQ(sample(", outside=reflection"), (Ints{10, 8, 4}));
  EXPECT_EQ(sample(", align_corners=true, mode=nearest"), (Ints{4, 8, 0}));
}

}  // namespace
}  // namespace pippin
