#include "runtime/cpu/vector_widths.h"

#include <algorithm>
#include <array>

#include "base/ints.h"

namespace pippin::test {
namespace {

constexpr int kMaxPanelVectors = 4;

template <int kLanes>
void multiply_panel(const cpu::PanelProduct& product) {
  const cpu::Block& out = product.out;
  const cpu::Finish& finish = product.finish;
  const int64_t width = round_up(out.columns, kLanes);
  for (int64_t row = 0; row < out.rows; ++row) {
    std::array<float, kMaxPanelVectors * kLanes> sums{};
    const float* weights = product.panel;
    for (const cpu::Segment& segment : product.segments) {
      for (int64_t k = 0; k < segment.length; ++k, weights += width) {
        const float left = product.rows[row][segment.offset + k];
        for (int64_t column = 0; column < width; ++column) sums[column] += left * weights[column];
      }
    }
    for (int64_t column = 0; column < out.columns; ++column) {
      float sum = sums[column];
      if (finish.bias) sum += finish.bias[column];
      if (finish.addend.data) sum += finish.addend.data[row * finish.addend.stride + column];
      out.data[row * out.stride + column] = std::min(std::max(sum, finish.low), finish.high);
    }
  }
}

template <int kLanes>
cpu::Kernels stand_in(std::string_view name, int panel_vectors, int max_panel_vectors,
                      int tile_rows) {
  cpu::Kernels kernels = cpu::supported_kernels().front();
  kernels.name = name;
  kernels.lanes = kLanes;
  kernels.panel_vectors = panel_vectors;
  kernels.max_panel_vectors = max_panel_vectors;
  kernels.tile_rows = tile_rows;
  kernels.multiply_panel = multiply_panel<kLanes>;
  return kernels;
}

}  // namespace

std::span<const cpu::Kernels> stand_in_kernels() {
  static const std::array tables = {stand_in<16>("a stand-in for AVX-512", 4, 4, 6),
                                    stand_in<8>("a stand-in for AVX2", 2, 3, 6),
                                    stand_in<4>("a stand-in for NEON", 4, 4, 5),
                                    stand_in<4>("a stand-in for portable vectors", 2, 3, 6),
                                    stand_in<1>("a stand-in for scalar code", 2, 3, 6)};
  return tables;
}

}  // namespace pippin::test
