#include "runtime/cpu/vector_widths.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/convert.h"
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

using Decode = float (*)(const cpu::NarrowPanel&, int64_t width, int64_t row, int64_t column);

uint32_t code_at(const cpu::NarrowPanel& panel, int64_t width, int64_t row, int64_t column) {
  const auto word = std::bit_cast<uint32_t>(panel.codes[row * panel.bits / 32 * width + column]);
  return word >> (row * panel.bits % 32) & ((1u << panel.bits) - 1);
}

float half_at(const cpu::NarrowPanel& panel, int64_t width, int64_t row, int64_t column) {
  float value = 0;
  convert_elements(reinterpret_cast<const uint16_t*>(panel.codes) + row * width + column,
                   DType::kF16, &value, DType::kF32, 1);
  return value;
}

template <DType kType>
float affine_at(const cpu::NarrowPanel& panel, int64_t width, int64_t row, int64_t column) {
  const int64_t group = row / panel.group;
  float value = (static_cast<float>(code_at(panel, width, row, column)) -
                 panel.zeros.data[group * panel.zeros.stride + column]) *
                panel.scales[group * width + column];
  float rounded = 0;
  convert_elements(&value, DType::kF32, &rounded, kType, 1);
  convert_elements(&rounded, kType, &value, DType::kF32, 1);
  return value;
}

float palette_at(const cpu::NarrowPanel& panel, int64_t width, int64_t row, int64_t column) {
  const auto start = std::bit_cast<uint32_t>(panel.scales[row / panel.group * width + column]);
  return panel.palettes[start + code_at(panel, width, row, column)];
}

template <int kWidth, Decode decode>
void widen(const cpu::NarrowPanel& panel, int64_t first, cpu::Block out) {
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t column = 0; column < out.columns; ++column) {
      out.data[row * out.stride + column] = decode(panel, kWidth, first + row, column);
    }
  }
}

template <int kLanes, int kWidth, Decode decode>
void multiply_narrow(const cpu::NarrowPanel& panel, int64_t first, const cpu::PanelProduct& given) {
  int64_t depth = 0;
  for (const cpu::Segment& segment : given.segments) depth += segment.length;
  const int64_t width = round_up(given.out.columns, kLanes);
  std::vector<float> wide(depth * width);
  widen<kWidth, decode>(panel, first, {wide.data(), width, depth, width});
  cpu::PanelProduct product = given;
  product.panel = wide.data();
  multiply_panel<kLanes>(product);
}

template <int kLanes, int kWidth, Decode decode>
constexpr cpu::NarrowKernels kNarrow = {widen<kWidth, decode>,
                                        multiply_narrow<kLanes, kWidth, decode>};

template <int kLanes, int kPanelVectors>
cpu::Kernels stand_in(std::string_view name, int max_panel_vectors, int tile_rows) {
  cpu::Kernels kernels = on_cpu(cpu::supported_kernels().front(), {});
  kernels.name = name;
  kernels.lanes = kLanes;
  kernels.panel_vectors = kPanelVectors;
  kernels.max_panel_vectors = max_panel_vectors;
  kernels.tile_rows = tile_rows;
  kernels.multiply_panel = multiply_panel<kLanes>;
  kernels.paired = {};
  constexpr int kWidth = kLanes * kPanelVectors;
  kernels.halves = kNarrow<kLanes, kWidth, half_at>;
  kernels.affine = kNarrow<kLanes, kWidth, affine_at<DType::kF32>>;
  kernels.affine_to_halves = kNarrow<kLanes, kWidth, affine_at<DType::kF16>>;
  kernels.palette = kNarrow<kLanes, kWidth, palette_at>;
  return kernels;
}

}  // namespace

cpu::Kernels on_cpu(cpu::Kernels kernels, cpu::Cpu cpu) {
  cpu.instructions = kernels.cpu.instructions;
  kernels.cpu = cpu;
  return kernels;
}

std::span<const cpu::Kernels> stand_in_kernels() {
  static const std::array tables = {stand_in<16, 4>("a stand-in for AVX-512", 4, 6),
                                    stand_in<8, 2>("a stand-in for AVX2", 3, 6),
                                    stand_in<4, 4>("a stand-in for NEON", 4, 5),
                                    stand_in<4, 2>("a stand-in for portable vectors", 3, 6),
                                    stand_in<1, 2>("a stand-in for scalar code", 3, 6)};
  return tables;
}

}  // namespace pippin::test
