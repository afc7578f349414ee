// The products that add pairs of terms before they multiply.
#include <cmath>
#include <functional>
#include <random>

#include "base/thread_pool.h"
#include "ir/text.h"
#include "runtime/cpu/compare.h"
#include "runtime/cpu/vector_widths.h"
#include "runtime/cpu/weight_cache.h"

namespace pippin::test {
namespace {

class CpuPaired : public ::testing::Test {
  void SetUp() override {
    if (!cpu::supported_kernels().front().paired.multiply) GTEST_SKIP() << "they need AVX-512";
  }
};

std::string layer(int rows, int depth, int columns) {
  return format_text(R"(input x: f32[{0},{1}]
                        input r: f32[{0},{2}]
                        y = linear(x, f32[{2},{1}] {{random 1}}, f32[{2}] {{random 2}})
                        sum = add(y, r)
                        output z = clamp(sum, alpha=-9, beta=12))",
                     rows, depth, columns);
}

TEST_F(CpuPaired, EveryTileShape) {
  for (const int rows : {6, 7, 8, 9, 11, 15}) {
    for (const int columns : {96, 97, 113, 128, 143}) expect_fast(layer(rows, 50, columns));
  }
  for (const int rows : {1, 2, 3}) expect_fast(layer(rows, 1024, 1024));
}

TEST_F(CpuPaired, EitherSideOfEachBlock) {
  for (const int depth : {48, 49, 95, 96, 191, 192, 193, 256, 257, 700}) {
    expect_fast(layer(7, depth, 100));
  }
  expect_fast(layer(200, 48, 600));
}

TEST_F(CpuPaired, WindowsAndBatches) {
  expect_fast(R"(input x: f32[2,46,9,9]
                 output y = conv(x, f32[200,23,3,3] {random 1}, f32[200] {random 2}, groups=2,
                                 strides=[2,2], dilations=[1,1], pads_before=[1,1], pads_after=[1,1]))");
  expect_fast("input a: f32[3,9,50]\n output y = matmul(a, f32[3,50,100] {random 1})");
}

constexpr int kRows = 8, kDepth = 300, kColumns = 100;

Floats drawn(int rows, int columns, const std::function<float(int, int, float)>& element) {
  std::mt19937 random(rows);
  Floats values;
  for (int i = 0; i < rows * columns; ++i) {
    values.push_back(
        element(i / columns, i % columns, static_cast<float>(random()) * 0x1p-31f - 1));
  }
  return values;
}

// Each result must be as close as a plain sum of its own terms would be, however large the others.
void expect_accurate(const Floats& x, const Floats& weight) {
  const Graph graph = parse_graph(
      format_text("input x: f32[{},{}]\n output y = matmul(x, f32[{},{}] {{{}}}, transpose_b=true)",
                  kRows, kDepth, kColumns, kDepth, join(weight)));
  for (const cpu::Kernels& real : cpu::supported_kernels()) {
    if (!real.paired.multiply) continue;
    const cpu::Kernels kernels = on_cpu(real, kZen5);
    cpu::Executor executor(graph, std::make_shared<ThreadPool>(1),
                           std::make_shared<cpu::WeightCache>(kernels));
    Tensors outputs;
    Bindings bindings;
    std::vector<cpu::StepProfile> steps;
    executor.run(Tensors{Tensor::of({kRows, kDepth}, x)}, outputs, bindings, &steps);
    ASSERT_TRUE(steps.back().choice.starts_with("f32 paired"));
    for (int i = 0; i < kRows * kColumns; ++i) {
      double want = 0, magnitude = 0;
      for (int k = 0; k < kDepth; ++k) {
        const double term =
            double{x[i / kColumns * kDepth + k]} * weight[i % kColumns * kDepth + k];
        want += term;
        magnitude += std::abs(term);
      }
      const double got = outputs[0].at(i);
      ASSERT_TRUE(std::isfinite(want) ? std::abs(got - want) <= 1e-6 * magnitude
                                      : got == want || (std::isnan(got) && std::isnan(want)))
          << real.name << ": element " << i << " is " << got << ", not " << want;
    }
  }
}

float as_drawn(int, int, float value) { return value; }
float decade(int index) { return std::pow(10.0f, static_cast<float>(index % 13 - 6)); }

TEST_F(CpuPaired, OperandsOfAnySize) {
  expect_accurate(
      drawn(kRows, kDepth, [](int row, int, float v) { return v * decade(2 * row); }),
      drawn(kColumns, kDepth, [](int column, int, float v) { return v * decade(column); }));
  expect_accurate(drawn(kRows, kDepth, [](int, int k, float v) { return v * decade(k); }),
                  drawn(kColumns, kDepth, [](int, int k, float v) { return v / decade(k); }));
  for (const float size : {1e-30f, 1e30f}) {
    expect_accurate(drawn(kRows, kDepth, [=](int, int, float v) { return v * size; }),
                    drawn(kColumns, kDepth, as_drawn));
    expect_accurate(drawn(kRows, kDepth, as_drawn),
                    drawn(kColumns, kDepth, [=](int, int, float v) { return v * size; }));
  }
}

TEST_F(CpuPaired, ZerosGiveExactZeros) {
  expect_accurate(drawn(kRows, kDepth, [](int row, int, float v) { return row % 2 ? v : 0; }),
                  drawn(kColumns, kDepth,
                        [](int column, int k, float v) { return column % 3 && k % 2 ? v : 0; }));
}

// As a mel filter bank does to a power spectrum.
TEST_F(CpuPaired, ASparseWeightKeepsItsWeakResults) {
  expect_accurate(drawn(kRows, kDepth, [](int, int k, float v) { return v * v * decade(k / 24); }),
                  drawn(kColumns, kDepth, [](int column, int k, float v) {
                    return std::abs(k - 3 * column) < 4 ? v * v : 0;
                  }));
}

TEST_F(CpuPaired, InfinitiesAndNaNsStayInTheirPlaces) {
  for (const float odd : {INFINITY, -INFINITY, NAN}) {
    const auto with_odd = [=](int line, int k, float v) { return line == 2 && k == 7 ? odd : v; };
    expect_accurate(drawn(kRows, kDepth, with_odd), drawn(kColumns, kDepth, as_drawn));
    expect_accurate(drawn(kRows, kDepth, as_drawn), drawn(kColumns, kDepth, with_odd));
  }
}

}  // namespace
}  // namespace pippin::test
