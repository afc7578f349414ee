#include <bit>
#include <cmath>

#include "base/thread_pool.h"
#include "eval/interpreter.h"
#include "ir/ops/quantize.h"
#include "ir/text.h"
#include "runtime/cpu/compare.h"
#include "runtime/cpu/weight_cache.h"

namespace pippin::test {
namespace {

// Every element must be close to its own expected value, not only to the largest.
void expect_each_close(const std::string& body, const Floats& values, double relative,
                       double absolute) {
  const Ints shape = {static_cast<int64_t>(values.size())};
  const Graph graph = parse_graph(format_text("input x: f32{}\n{}", shape, body));
  const Tensors inputs = {Tensor::of(shape, values)};
  const Tensor expected = eval::run(graph, inputs)[0];
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    cpu::Executor executor(graph, std::make_shared<ThreadPool>(1),
                           std::make_shared<cpu::WeightCache>(kernels));
    const Tensor actual = run_on(executor, inputs)[0];
    for (size_t i = 0; i < values.size(); ++i) {
      const double want = expected.at(i), got = actual.at(i);
      ASSERT_TRUE(std::isfinite(want) ? std::abs(got - want) <= relative * std::abs(want) + absolute
                                      : got == want || (std::isnan(got) && std::isnan(want)))
          << kernels.name << ": " << body << " at " << values[i] << " is " << got << ", not "
          << want;
    }
  }
}

Floats wide_range() {
  Floats values = {0, 0.5f, 1.5f, -2.5f, NAN, INFINITY, 88.5f, 88.8f, 3e38f, -3e38f};
  for (float x = 1e-20f; x < 1e20f; x *= x > 0.01f && x < 100 ? 1.01f : 3) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

TEST(CpuElementwise, FunctionsAreAccurateEverywhere) {
  for (const char* call : {"abs(x)",
                           "neg(x)",
                           "relu(x)",
                           "floor(x)",
                           "ceil(x)",
                           "round(x)",
                           "sqrt(x)",
                           "rsqrt(x)",
                           "reciprocal(x)",
                           "exp(x)",
                           "log(x)",
                           "erf(x)",
                           "sin(x)",
                           "cos(x)",
                           "tanh(x)",
                           "sigmoid(x)",
                           "softplus(x)",
                           "leaky_relu(x, alpha=0.1)",
                           "elu(x, alpha=2)",
                           "clamp(x, alpha=-1, beta=6)",
                           "pow(x, f32[] {2})",
                           "min(x, f32[] {1})",
                           "max(f32[] {1}, x)"}) {
    expect_each_close(format_text("output y = {}", call), wide_range(), 3e-6, 1e-37);
  }
  for (const char* call : {"silu(x)", "gelu(x)", "gelu_tanh(x)", "hard_swish(x)",
                           "hard_sigmoid(x, alpha=0.2, beta=0.5)"}) {
    expect_each_close(format_text("output y = {}", call), wide_range(), 3e-6, 1e-6);
  }
}

TEST(CpuElementwise, RoundsExactlyAsTheHalfFormatsDo) {
  Floats values = {NAN, INFINITY, 65519.99f, 65520, 1e30f};
  for (uint32_t bits = 0x32000000; bits < 0x48000000; bits += 0x7000) {  // Ties are among these.
    values.insert(values.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits + 1)});
  }
  for (const char* type : {"f16", "bf16"}) {
    expect_each_close(format_text("h = cast(x, to={})\n output y = cast(h, to=f32)", type), values,
                      0, 0);
  }
}

TEST(CpuElementwise, Broadcasts) {
  for (const auto& [a, b] : {std::pair("", ""),
                             {"7", ""},
                             {"", "17"},
                             {"5,1", "9"},
                             {"2,3,33", "3,1"},
                             {"2,1,4,3", "5,1,3"},
                             {"3,4100", "4100"},
                             {"700,15", "700,1"}}) {
    for (const char* kind : {"add", "sub", "mul", "div", "min", "max", "prelu", "less", "equal"}) {
      expect_fast(
          format_text("input a: f32[{}]\n input b: f32[{}]\n output y = {}(a, b)", a, b, kind));
    }
  }
}

TEST(CpuElementwise, ChainsRunInOnePass) {
  const std::string text = R"(input x: f32[40,70]
                              input t: f32[70,40]
                              other = transpose(t, perm=[1,0])
                              a = tanh(x)
                              b = sub(f32[70] {random 1}, a)
                              c = mul(b, x)
                              output y = add(c, other))";
  expect_fast(text);
  EXPECT_EQ(steps_of(text), "transpose; tanh + sub + mul + add");
}

TEST(CpuElementwise, NeverOverwritesWhatIsStillNeeded) {
  expect_fast(R"(input x: f32[9,9]
                 a = exp(x)
                 output flipped = transpose(a, perm=[1,0])
                 b = neg(a)
                 row = slice(b, starts=[0,0], sizes=[1,9], steps=[1,1])
                 c = add(b, row)
                 d = sigmoid(c)
                 output e = mul(d, c)
                 output f = matmul(d, d))");
}

TEST(CpuElementwise, MasksAndPositions) {
  expect_fast(R"(input ids: i64[2,9]
                 input x: f32[2,1,9]
                 next = add(ids, i64[] {1})
                 small = cast(next, to=i32)
                 twice = mul(small, small)
                 a = greater_equal(twice, i32[] {4})
                 b = not_equal(ids, i64[] {2})
                 c = not(b)
                 d = or(a, c)
                 output e = and(d, b)
                 output y = select(e, x, f32[] {-1})
                 output z = select(c, ids, next)
                 output h = cast(ids, to=f16))");
}

TEST(CpuElementwise, Quantizes) {
  expect_fast(R"(input x: f32[5,3,11]
                 t = transpose(x, perm=[0,2,1])
                 scale = f32[3] {0.5, 0.015625, 0.001953125}
                 output q = quantize(t, scale, i8[3] {1, -7, 0})
                 output y = dequantize(q, scale, i8[3] {1, -7, 0})
                 output u = quantize(x, f32[] {0.25}, u8[] {2}))");
}

TEST(CpuElementwise, DequantizesWhatItHasQuantized) {
  for (const char* zero : {"i8[] {-7}", "u8[] {200}", "i16[] {5}"}) {
    const std::string body = format_text(R"(q = quantize(x, f32[] {{0.25}}, {0})
                                            output y = dequantize(q, f32[] {{0.5}}, {0}))",
                                         zero);
    expect_each_close(body, wide_range(), 0, 0);
    const bool has_codes = zero[1] == '8' && cpu::supported_kernels().front().integer;
    EXPECT_EQ(steps_of("input x: f32[9]\n" + body),
              has_codes ? "quantize; dequantize" : "div + round + add + saturate + sub + mul");
  }
}

TEST(CpuRows, SoftmaxAndLayerNorm) {
  for (const int size : {1, 2, 7, 8, 9, 31, 32, 33, 65, 4200}) {
    expect_fast(format_text(R"(input x: f32[3,2,{0}]
                               input scale: f32[{0}]
                               big = mul(x, f32[] {{200}})
                               output a = softmax(big, axis=2)
                               output b = log_softmax(big, axis=2)
                               output c = softmax(x, axis=0)
                               output d = layer_norm(x, scale, f32[{0}] {{random 1}}, axis=2)
                               output e = layer_norm(x, f32[] {{2}}, f32[] {{1}}, axis=1))",
                            size));
  }
}

TEST(CpuRows, Reductions) {
  for (const char* kind : {"sum", "mean", "min", "max"}) {
    for (const char* axes : {"0", "1", "3", "2,3", "1,2", "0,2", "0,1,2,3"}) {
      expect_fast(format_text(R"(input x: f32[2,9,35,7]
                                 input wide: f32[1,12,25,300]
                                 t = transpose(wide, perm=[0,3,1,2])
                                 positive = abs(t)
                                 shifted = add(x, f32[] {{1}})
                                 output a = reduce_{0}(shifted, axes=[{1}])
                                 output b = reduce_{0}(positive, axes=[{1}], keep_dims=true))",
                              kind, axes));
    }
  }
}

// Columns are summed in bands of 256 rows, or of 32 if they are many, and scaled after the last.
TEST(CpuRows, MeansThatEndAroundABand) {
  for (const int rows : {31, 32, 33, 64, 255, 256, 257, 512}) {
    expect_fast(format_text(R"(input narrow: f32[{0},3]
                               input wide: f32[{0},67]
                               output a = reduce_mean(narrow, axes=[0])
                               output b = reduce_mean(wide, axes=[0]))",
                            rows));
  }
}

TEST(CpuRows, NanWins) {
  expect_fast(R"(input x: f32[2,3]
                 output a = reduce_max(x, axes=[1])
                 output b = reduce_min(x, axes=[0])
                 output c = softmax(x, axis=1)
                 line = reshape(x, shape=[1,1,6])
                 output d = max_pool(line, kernel=[3], strides=[3], dilations=[1], pads_before=[0], pads_after=[0]))",
              1e-5, {tensor("f32[2,3] {1, nan, 2, 3, -inf, 4}")});
}

}  // namespace
}  // namespace pippin::test
