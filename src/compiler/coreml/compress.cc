#include "compiler/coreml/compress.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "base/blob_format.h"
#include "base/bytes.h"
#include "base/require.h"
#include "compiler/coreml/literals.h"
#include "mil/literal.h"
#include "mil/opset.h"

namespace pippin::coreml {
namespace {

constexpr int64_t kFewestElements = 2048;  // Smaller weights save little, and are often sensitive.
constexpr int64_t kInt4Block = 32;
constexpr int64_t kChannelsPerPalette = 16;
constexpr int kPaletteSize = 16;
constexpr int kNibble = 4;

// A weight as fp32, cut into runs of equal length that each get their own scale or palette.
struct Runs {
  Tensor values;
  Ints grid;  // How many runs there are along each axis.

  int64_t count() const { return element_count(grid); }
  int64_t length() const { return values.size() / count(); }
  std::span<const float> operator[](int64_t run) const {
    return values.data<float>().subspan(run * length(), length());
  }
};

// Runs of `rows` output channels, or if that is 1, of `columns` input channels. A count that does
// not divide its axis stands for all of it.
Runs cut_into_runs(const Tensor& values, int64_t rows, int64_t columns) {
  Runs runs{values, Ints(values.rank(), 1)};
  const Ints& shape = values.shape();
  if (shape[0] % rows == 0) runs.grid[0] = shape[0] / rows;
  if (rows == 1 && shape[1] % columns == 0) runs.grid[1] = shape[1] / columns;
  return runs;
}

mil::Literal nibbles(const Tensor& tensor) {
  mil::Literal literal = make_literal(tensor, tensor.dtype());
  literal.type.packed_bits = kNibble;
  return literal;
}

float round_to(DType dtype, float value) {
  return dtype == DType::kF16 ? static_cast<float>(Half(value)) : value;
}

// With few levels, clipping the largest values often serves the others better.
float choose_scale(std::span<const float> run, float levels, int attempts, DType dtype) {
  constexpr float kSmallestScale = 0x1p-24f, kShrink = 0.06f;
  float peak = 0;
  for (const float value : run) peak = std::max(peak, std::abs(value));
  float best = 0, least_error = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const float scale =
        round_to(dtype, std::max(peak / levels * (1 - kShrink * attempt), kSmallestScale));
    if (attempts == 1) return scale;
    float error = 0;
    for (const float value : run) {
      const float miss = value - scale * std::clamp(std::rint(value / scale), -levels - 1, levels);
      error += miss * miss;
    }
    if (attempt == 0 || error < least_error) best = scale, least_error = error;
  }
  return best;
}

mil::Operation quantize(const Tensor& values, DType dtype, bool is_int4, mil::Opset opset) {
  constexpr int kInt4Attempts = 5;
  const Runs runs = cut_into_runs(values, 1, is_int4 ? kInt4Block : values.shape()[1]);
  const float levels = is_int4 ? 7 : 127;
  const Tensor data = Tensor::empty(DType::kI8, values.shape()),
               scales = Tensor::empty(DType::kF32, runs.grid);
  int8_t* next = data.mutable_data<int8_t>().data();
  for (int64_t run = 0; run < runs.count(); ++run) {
    const float scale = choose_scale(runs[run], levels, is_int4 ? kInt4Attempts : 1, dtype);
    scales.mutable_data<float>()[run] = scale;
    for (const float value : runs[run]) {
      *next++ = static_cast<int8_t>(std::clamp(std::rint(value / scale), -levels - 1, levels));
    }
  }
  const auto integers = [&](const Tensor& tensor) {
    return is_int4 ? nibbles(tensor) : make_literal(tensor, DType::kI8);
  };
  mil::Operation operation = make_dequantization(opset, integers(data), make_literal(scales, dtype),
                                                 integers(Tensor::full(DType::kI8, runs.grid, 0)));
  operation.inputs.erase("offset");
  return operation;
}

using Palette = std::array<float, kPaletteSize>;

// k-means on a histogram, so that the work hardly grows with the weight. The result is ascending.
Palette choose_palette(std::span<const float> run) {
  constexpr int kBins = 2048, kIterations = 100;
  const auto [lowest, highest] = std::ranges::minmax(run);
  const double width = std::max((static_cast<double>(highest) - lowest) / kBins, 1e-30);
  const auto bin_of = [&, lowest = lowest](double value) {
    return std::min(static_cast<int>((value - lowest) / width), kBins - 1);
  };
  std::vector<double> counts(kBins + 1), sums(kBins + 1);  // Of the bins before each.
  for (const float value : run) {
    counts[bin_of(value) + 1] += 1;
    sums[bin_of(value) + 1] += value;
  }
  // The best levels are spread as the cube root of the density, which makes a good start.
  std::vector<double> spread(kBins + 1);
  for (int bin = 1; bin <= kBins; ++bin) spread[bin] = spread[bin - 1] + std::cbrt(counts[bin]);
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  Palette palette;
  for (int i = 0; i < kPaletteSize; ++i) {
    const auto bin =
        std::ranges::lower_bound(spread, spread.back() * (i + 0.5) / kPaletteSize) - spread.begin();
    palette[i] = static_cast<float>(lowest + (bin - 0.5) * width);
  }
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const Palette previous = palette;
    for (int i = 0, first = 0; i < kPaletteSize; ++i) {
      const int end =
          i + 1 < kPaletteSize ? bin_of((previous[i] + previous[i + 1]) / 2) + 1 : kBins;
      if (counts[end] > counts[first])
        palette[i] = static_cast<float>((sums[end] - sums[first]) / (counts[end] - counts[first]));
      first = end;
    }
    std::ranges::sort(palette);
  }
  return palette;
}

uint8_t nearest_entry(const Palette& palette, float value) {
  uint8_t entry = 0;
  for (int i = 1; i < kPaletteSize; ++i) entry += value > (palette[i - 1] + palette[i]) / 2;
  return entry;
}

mil::Operation palettize(const Tensor& values, DType dtype, mil::Opset opset) {
  const bool has_groups = opset >= mil::Opset::kCoreML8;
  const Runs runs = cut_into_runs(values, has_groups ? kChannelsPerPalette : values.shape()[0],
                                  values.shape()[1]);
  const Tensor indices = Tensor::empty(DType::kU8, values.shape());
  uint8_t* next = indices.mutable_data<uint8_t>().data();
  std::vector<float> palettes;
  for (int64_t run = 0; run < runs.count(); ++run) {
    const Palette palette = choose_palette(runs[run]);
    palettes.insert(palettes.end(), palette.begin(), palette.end());
    for (const float value : runs[run]) *next++ = nearest_entry(palette, value);
  }

  mil::Operation operation{.type = "constexpr_lut_to_dense"};
  if (has_groups) {
    Ints shape = runs.grid;
    shape.insert(shape.end(), {kPaletteSize, 1});
    operation.inputs["indices"] = {{.literal = nibbles(indices)}};
    operation.inputs["lut"] = {{.literal = make_literal(Tensor::of(shape, palettes), dtype)}};
  } else {
    const Bytes packed(pack_bits(indices, kNibble));
    const Ints length = {static_cast<int64_t>(packed.size())};
    operation.attributes["indices"] =
        make_literal(packed.as_tensor(DType::kU8, length), DType::kU8);
    operation.attributes["lut"] = make_literal(Tensor::of({kPaletteSize}, palettes), dtype);
    operation.attributes["shape"] =
        make_literal(Tensor::of({values.rank()}, values.shape()).cast(DType::kU32), DType::kU32);
  }
  return operation;
}

int64_t stored_size(const mil::Literal& literal) {
  const mil::Type& type = literal.type;
  return static_cast<int64_t>(packed_size(element_count(type.shape), type.dtype, type.packed_bits));
}

int64_t stored_size(const mil::Operation& operation) {
  int64_t size = 0;
  for (const auto& [name, literal] : operation.attributes) size += stored_size(literal);
  for (const auto& [name, arguments] : operation.inputs) size += stored_size(*arguments[0].literal);
  return size;
}

// By name, whether every reader of a value takes it as a weight.
std::map<std::string, bool> find_weights(const mil::Block& block) {
  std::map<std::string, bool> is_weight;
  for (const mil::Operation& operation : block.operations) {
    for (const auto& [parameter, arguments] : operation.inputs) {
      const bool as_weight = parameter == "weight" || operation.type == "matmul" ||
                             (operation.type == "gather" && parameter == "x");
      for (const mil::Argument& argument : arguments)
        is_weight.try_emplace(argument.name, true).first->second &= as_weight;
    }
  }
  return is_weight;
}

std::optional<mil::Operation> compress(const mil::Literal& weight, WeightFormat format,
                                       mil::Opset opset) {
  const Tensor values = mil::value_of(weight).cast(DType::kF32);
  if (!std::ranges::all_of(values.data<float>(), [](float value) { return std::isfinite(value); }))
    return std::nullopt;
  if (format == WeightFormat::kPalette4) return palettize(values, weight.type.dtype, opset);
  return quantize(values, weight.type.dtype, format == WeightFormat::kInt4, opset);
}

}  // namespace

EnumNames enum_names(WeightFormat) {
  static constexpr std::string_view kNames[] = {"int8", "int4", "palette4"};
  return kNames;
}

void require_weight_format(WeightFormat format, mil::Opset opset) {
  const bool is_int4 = format == WeightFormat::kInt4;
  const mil::Opset needed = is_int4 ? mil::Opset::kCoreML8 : mil::Opset::kCoreML6;
  require(opset >= needed, "{} weights need {}, and the target is {}\n  help: add {}", format,
          mil::oldest_os(needed), mil::oldest_os(opset),
          is_int4 ? "⟦min_os=ios18⟧, or use ⟦weights=palette4⟧" : "⟦min_os=ios16⟧");
}

Compression compress_weights(mil::Package& package, WeightFormat format) {
  Compression total;
  // Functions that shared a weight share its compressed form.
  std::map<std::string, std::pair<mil::Literal, std::optional<mil::Operation>>> done;
  for (mil::Function& function : package.functions) {
    require_weight_format(format, function.opset);
    std::map<std::string, bool> is_weight = find_weights(function.body);
    for (mil::Operation& operation : function.body.operations) {
      if (operation.type != "const" || !is_weight[operation.outputs[0].name]) continue;
      const mil::Literal weight = operation.attributes.at("val");
      if (!is_float(weight.type.dtype) || weight.type.shape.size() < 2 ||
          weight.tensor.size() < kFewestElements)
        continue;
      const auto [entry, is_new] = done.try_emplace(identity_of(weight), weight, std::nullopt);
      std::optional<mil::Operation>& compressed = entry->second.second;
      if (is_new) compressed = compress(weight, format, function.opset);
      if (!compressed) continue;
      if (is_new)
        total = {total.weights + 1, total.bytes_before + stored_size(weight),
                 total.bytes_after + stored_size(*compressed)};
      operation.type = compressed->type;
      operation.inputs = compressed->inputs;
      operation.attributes = compressed->attributes;
    }
  }
  return total;
}

}  // namespace pippin::coreml
