#include "runtime/cpu/steps/narrow.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/require.h"

namespace pippin::cpu {
namespace {

// Seen as rows of `length`, the elements along axes [0, rank) of a weight fall into runs that share
// their parameters. Returns the length of all but the last run in each row.
int64_t shared_run(const StoredWeight& weight, int rank, int64_t length) {
  const Ints& shape = weight.elements.shape();
  int axis = rank - 1;
  int64_t inner = 1;
  for (; axis >= 0 && weight.block[axis] >= shape[axis]; --axis) inner *= shape[axis];
  if (axis < 0) return length;
  const int64_t run = weight.block[axis] * inner, period = shape[axis] * inner;
  return period == length ? run : std::gcd(std::gcd(run, period), length);
}

// The same, along the depth as it is packed.
int64_t depth_group(const StoredWeight& weight, const ProductShape& shape,
                    const WeightLayout& layout) {
  int rank = weight.elements.rank();
  if (layout.depth_first) {
    int64_t columns = 1;
    while (rank > 0 && columns < shape.columns) columns *= weight.elements.shape()[--rank];
    return columns == shape.columns ? shared_run(weight, rank, shape.depth) : 1;
  }
  const int64_t run = shared_run(weight, rank, shape.depth);
  if (layout.taps == 1 || run == shape.depth) return run;
  return run % layout.taps == 0 ? std::gcd(run, shape.depth) / layout.taps : 1;
}

// Finds the parameter of each element in a tensor that broadcasts to the counts of blocks.
class ParameterIndex {
 public:
  ParameterIndex(const StoredWeight& weight, const Ints& parameter_shape) {
    const Ints& shape = weight.elements.shape();
    int64_t pitch = 1, stride = 1;
    for (size_t back = 1; back <= parameter_shape.size(); ++back) {
      const int64_t size = shape.end()[-back], count = parameter_shape.end()[-back];
      if (count > 1) axes_.push_back({pitch, size, weight.block.end()[-back], stride});
      pitch *= size;
      stride *= count;
    }
  }

  int64_t operator()(int64_t element) const {
    int64_t index = 0;
    for (const Axis& axis : axes_)
      index += element / axis.pitch % axis.size / axis.block * axis.stride;
    return index;
  }

 private:
  struct Axis {
    int64_t pitch, size, block, stride;
  };
  std::vector<Axis> axes_;
};

class NarrowPacker {
 public:
  NarrowPacker(const Kernels& kernels, const StoredWeight& weight, const GemmChoice& choice,
               const WeightLayout& source)
      : kernels_(kernels),
        weight_(weight),
        panels_(choice.panels),
        source_(source),
        layout_(choice),
        offset_(weight.elements.dtype() == DType::kI8 ? 1 << (weight.bits() - 1) : 0) {}

  // `matrix` is that of the batch.
  void pack_panel(int64_t batch, int64_t panel, float* matrix) const {
    float* to = matrix + layout_.offset(panel, 0);
    std::fill_n(to, layout_.panel_size, 0.0f);
    pack_codes(batch, panel, to);
    if (weight_.kind == StoredWeight::Kind::kAffine) pack_affine_parameters(batch, panel, to);
    if (weight_.kind == StoredWeight::Kind::kPalette) pack_palette_starts(batch, panel, to);
  }

  void pack_palettes(float* matrix) const {
    const int64_t entries = layout_.format.entries;
    for (int64_t index = 0; index < layout_.format.palettes; ++index) {
      float* to = matrix + layout_.palettes + index * layout_.palette_size;
      std::fill_n(to, layout_.palette_size, 0.0f);
      weight_.palettes.read(index * weight_.palettes.shape().end()[-2], entries, DType::kF32, to);
    }
  }

 private:
  // The index in the weight of what is packed at this row and column.
  int64_t element(int64_t batch, int64_t row, int64_t column) const {
    if (source_.depth_first) return (batch * panels_.depth + row) * panels_.columns + column;
    const int64_t channels = panels_.depth / source_.taps;
    return (batch * panels_.columns + column) * panels_.depth + row % channels * source_.taps +
           row / channels;
  }

  // Halves as their bits, and codes counted from the least.
  void read_codes(int64_t first, int64_t count, int32_t* codes) const {
    if (weight_.kind == StoredWeight::Kind::kFloats) {
      for (int64_t i = 0; i < count; ++i) {
        uint16_t half = 0;
        std::memcpy(&half, weight_.elements.stored_bytes() + 2 * (first + i), sizeof half);
        codes[i] = half;
      }
      return;
    }
    weight_.elements.read(first, count, DType::kI32, codes);
    if (weight_.kind != StoredWeight::Kind::kPalette) return;
    const int32_t largest = *std::max_element(codes, codes + count);
    require(largest < layout_.format.entries, "index {} is outside a palette of {} entries",
            largest, layout_.format.entries);
  }

  // The codes of a panel as [depth][width], four bytes each.
  std::vector<int32_t> read_panel(int64_t batch, int64_t panel) const {
    const int64_t width = layout_.width, depth = panels_.depth;
    const int64_t first = panels_.first_column(panel), used = panels_.columns_in(panel);
    std::vector<int32_t> codes(depth * width, -offset_);
    if (source_.depth_first) {
      for (int64_t row = 0; row < depth; ++row) {
        read_codes(element(batch, row, first), used, codes.data() + row * width);
      }
      return codes;
    }
    std::vector<int32_t> columns(used * depth);
    read_codes(element(batch, 0, first), used * depth, columns.data());
    kernels_.transpose({reinterpret_cast<const float*>(columns.data()), depth},
                       {reinterpret_cast<float*>(codes.data()), width, depth, used});
    return codes;
  }

  void pack_codes(int64_t batch, int64_t panel, float* to) const {
    const std::vector<int32_t> codes = read_panel(batch, panel);
    const int64_t width = layout_.width, channels = panels_.depth / source_.taps;
    const int bits = layout_.format.bits;
    for (int64_t row = 0; row < panels_.depth; ++row) {
      const int32_t* from = codes.data() + (row % channels * source_.taps + row / channels) * width;
      if (bits == 16) {
        std::copy_n(from, width, reinterpret_cast<uint16_t*>(to) + row * width);
        continue;
      }
      uint32_t* words = reinterpret_cast<uint32_t*>(to) + layout_.offset(0, row);
      const int64_t shift = row * bits % 32;
      for (int64_t c = 0; c < width; ++c)
        words[c] |= static_cast<uint32_t>(from[c] + offset_) << shift;
    }
  }

  // Writes value(element) as [groups][width]. Padding repeats the last column.
  template <class Parameter>
  void pack_parameters(int64_t batch, int64_t panel, int64_t groups, float* to,
                       const Parameter& value) const {
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t c = 0; c < layout_.width; ++c) {
        const int64_t column = std::min(panels_.first_column(panel) + c, panels_.columns - 1);
        *to++ = value(element(batch, group * layout_.format.group, column));
      }
    }
  }

  void pack_affine_parameters(int64_t batch, int64_t panel, float* to) const {
    const ParameterIndex scale(weight_, weight_.scale.shape()), zero(weight_, weight_.zero.shape());
    pack_parameters(batch, panel, layout_.groups, to + layout_.scales,
                    [&](int64_t at) { return static_cast<float>(weight_.scale.at(scale(at))); });
    pack_parameters(
        batch, panel, layout_.format.zeros_vary ? layout_.groups : 1, to + layout_.zeros,
        [&](int64_t at) { return static_cast<float>(weight_.zero.at(zero(at)) + offset_); });
  }

  void pack_palette_starts(int64_t batch, int64_t panel, float* to) const {
    const ParameterIndex palette(weight_, weight_.block_counts());
    pack_parameters(batch, panel, layout_.groups, to + layout_.scales, [&](int64_t at) {
      return std::bit_cast<float>(static_cast<int32_t>(palette(at) * layout_.palette_size));
    });
  }

  const Kernels& kernels_;
  const StoredWeight& weight_;
  Panels panels_;
  WeightLayout source_;
  NarrowLayout layout_;
  int32_t offset_;  // Makes a signed code unsigned.
};

bool is_uniform(const Tensor& tensor) {
  const std::string_view bytes = tensor.stored_data();
  if (bytes.find_first_not_of('\0') == std::string_view::npos) return true;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return false;
  }
  return true;
}

}  // namespace

WeightFormat weight_format(const Planner& planner, Value weight, const ProductShape& shape,
                           const WeightLayout& layout) {
  using enum WeightFormat::Kind;
  if (!planner.constants().contains(weight)) return {.kind = kVariable};
  const std::optional<StoredWeight> stored = stored_weight(weight);
  if (!stored || (layout.depth_first && layout.taps > 1)) return {.kind = kFloats};
  if (stored->kind == StoredWeight::Kind::kFloats) {
    if (!stored->elements.is_stored_as(DType::kF16)) return {.kind = kFloats};
    return {.kind = kHalves, .bits = 16};
  }
  const DType code = stored->elements.dtype();
  if (code != DType::kI8 && code != DType::kU8) return {.kind = kFloats};
  WeightFormat format{.bits = static_cast<int>(std::bit_ceil<unsigned>(stored->bits())),
                      .group = depth_group(*stored, shape, layout)};
  if (stored->kind == StoredWeight::Kind::kPalette) {
    format.kind = kPalette;
    format.palettes = element_count(stored->block_counts());
    format.entries = std::min<int64_t>(stored->palettes.shape().end()[-2], 1 << stored->bits());
    return format.palettes < INT32_MAX / 256 ? format : WeightFormat{.kind = kFloats};
  }
  if (stored->dtype != DType::kF32 && stored->dtype != DType::kF16) return {.kind = kFloats};
  format.kind = kAffine;
  format.zeros_vary = format.group < shape.depth && !is_uniform(stored->zero);
  format.rounds_to_halves = stored->dtype == DType::kF16;
  return format;
}

NarrowLayout::NarrowLayout(const GemmChoice& choice)
    : format(choice.held), width(choice.panels.width) {
  const Panels& panels = choice.panels;
  groups = format.group > 0 ? ceil_div(panels.depth, format.group) : 0;
  scales = ceil_div(panels.depth * format.bits, 32) * width;
  zeros = scales + groups * width;
  panel_size = zeros;
  if (format.kind == WeightFormat::Kind::kAffine) {
    panel_size += (format.zeros_vary ? groups : 1) * width;
  }
  palettes = panels.count * panel_size;
  palette_size =
      round_up(static_cast<int64_t>(std::bit_ceil<uint64_t>(format.entries)), panels.lanes);
  size = palettes + format.palettes * palette_size;
}

NarrowPanel NarrowLayout::panel(const float* matrix, int64_t index) const {
  const float* codes = matrix + offset(index, 0);
  return {.codes = codes,
          .bits = format.bits,
          .group = format.group,
          .scales = codes + scales,
          .zeros = {codes + zeros, format.zeros_vary ? width : 0},
          .palettes = matrix + palettes,
          .entries = format.entries};
}

const NarrowKernels& narrow_kernels(const Kernels& kernels, const WeightFormat& format) {
  if (format.kind == WeightFormat::Kind::kHalves) return kernels.halves;
  if (format.kind == WeightFormat::Kind::kPalette) return kernels.palette;
  return format.rounds_to_halves ? kernels.affine_to_halves : kernels.affine;
}

View pack_narrow(Planner& planner, Value weight, const GemmChoice& choice,
                 const WeightLayout& layout) {
  const Panels& panels = choice.panels;
  const Ints recipe = {panels.depth, panels.columns, layout.depth_first, layout.taps};
  return planner.weight_from_stored(
      weight, "narrow", recipe, [&](const StoredWeight& stored, WeightCache& cache) {
        const int64_t size = NarrowLayout(choice).size;
        const Tensor result = cache.allocate(layout.batches * size);
        float* packed = result.mutable_data<float>().data();
        const NarrowPacker packer(planner.kernels(), stored, choice, layout);
        planner.pool().parallel_for(layout.batches * panels.count, [&](int64_t task, int) {
          const int64_t batch = task / panels.count, panel = task % panels.count;
          packer.pack_panel(batch, panel, packed + batch * size);
          if (panel == 0) packer.pack_palettes(packed + batch * size);
        });
        return result.reshaped({layout.batches, size});
      });
}

}  // namespace pippin::cpu
