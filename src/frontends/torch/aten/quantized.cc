// The quantize and dequantize pairs that torchao and PyTorch's export quantizers leave around float
// operators, and the choice of their scales as the model runs.
#include <bit>
#include <cfloat>
#include <cmath>

#include "eval/packed_codes.h"
#include "frontends/torch/aten/common.h"
#include "frontends/torch/aten/index_checks.h"
#include "ir/compose/layers.h"
#include "ir/compose/quantization.h"
#include "ir/ops/index.h"
#include "ir/ops/quantize.h"

namespace pippin::torch {
namespace {

// How a tensor falls into blocks that each have a scale and a zero point.
struct Blocks {
  Shape split;  // The tensor, with an axis in two if it has several blocks of several elements.
  Shape parameters;  // That, with 1 for the axes within a block.
  Ints within;       // Those axes.
  Shape counts;      // Of blocks, along each of the tensor's axes.
};

Blocks split_into_blocks(const Shape& shape, const Shape& block) {
  require(block.rank() == shape.rank(), "blocks of {} do not fit {}", block, shape);
  Blocks blocks;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Dim &extent = shape[axis], &size = block[axis];
    const bool is_whole = size == extent && size != 1;
    Dim count = is_whole ? 1 : extent;
    if (!is_whole && size != 1) {
      require(
          fixed(size, "the block size") > 0 && may_equal(floor_div(extent, size) * size, extent),
          "blocks of {} do not fit {}", block, shape);
      count = floor_div(extent, size);
    }
    blocks.counts.push_back(count);
    if (!is_whole) {
      blocks.split.push_back(count);
      blocks.parameters.push_back(count);
    }
    if (size == 1) continue;
    blocks.within.push_back(blocks.split.rank());
    blocks.split.push_back(size);
    blocks.parameters.push_back(1);
  }
  return blocks;
}

Blocks whole_tensor(const Shape& shape) { return split_into_blocks(shape, shape); }

Blocks in_groups(const Shape& shape, const Dim& group) {
  require(shape.rank() > 0, "a scalar has no groups or tokens");
  return split_into_blocks(shape,
                           Shape(shape.rank(), 1).with(shape.rank() - 1, min(group, shape.back())));
}

Blocks tokens_of(const Call& c) {
  const Shape shape = c.variable("input").shape();
  return in_groups(shape, shape.empty() ? 1 : shape.back());
}

// Each family of operators says so in its own way.
Blocks blocks_of(const Call& c) {
  const Shape shape = c.variable("input").shape();
  if (c.has("block_size")) return split_into_blocks(shape, c.dims("block_size"));
  if (c.has("group_size")) return in_groups(shape, c.dim("group_size"));
  if (c.has("axis")) return split_into_blocks(shape, shape.with(c.axis("axis", shape.rank()), 1));
  return c.has("scales") ? tokens_of(c) : whole_tensor(shape);
}

Value spread(Builder& b, Value parameter, const Blocks& blocks) {
  return b.reshape(parameter, parameter.shape().element_count() == 1 ? Shape{} : blocks.parameters);
}

// PyTorch widens zero points, perhaps beyond the range of the codes. This gives them the type of
// the codes where that loses nothing, and otherwise `floats`.
Value narrow_zero(Builder& b, Value zero, DType codes, DType floats) {
  Value source = zero;
  while (source.producer().as<Reshape>() ||
         (source.producer().as<Cast>() && source.dtype() != codes &&
          size_of(source.dtype()) > size_of(source.producer().input(0).dtype()) &&
          !is_unsigned(source.dtype()))) {
    source = source.producer().input(0);
  }
  if (source.producer().as<Broadcast>() && uniform_value(source.producer().input(0))) {
    source = source.producer().input(0);
  }
  const Tensor* constant = source.constant();
  if (constant ? !fits(*constant, codes) : source.dtype() != codes) return b.cast(zero, floats);
  if (const std::optional<double> value = uniform_value(source)) return b.scalar(*value, codes);
  return b.cast(source, codes);
}

Value scale_of(const Call& c, const Blocks& blocks, DType dtype) {
  return spread(c.b, c.value(c.has("scales") ? "scales" : "scale", dtype), blocks);
}

Value zero_of(const Call& c, const Blocks& blocks, DType codes, DType floats) {
  const Operand& given = c[c.has("zero_points") ? "zero_points" : "zero_point"];
  if (given.is_none()) return c.b.scalar(0, codes);
  const Value zero = given.as_value(c.b, given.dtype());
  if (is_empty(zero)) return c.b.scalar(0, codes);
  return spread(c.b, narrow_zero(c.b, zero, codes, floats), blocks);
}

struct CodeRange {
  double lowest, highest;
};

CodeRange range_of(const Call& c, DType codes, std::string_view prefix = "") {
  require(is_integer(codes), "quantizing to {} is not supported", codes);
  const auto bound = [&](std::string_view name, double widest) {
    if (!c.has(name)) return widest;
    if (!c[name].is_tensor()) return c.number(name);
    const std::optional<double> value = uniform_value(c.tensor(name));
    require(value.has_value(), "'{}' must be a constant", name);
    return *value;
  };
  const CodeRange range{bound(format_text("{}quant_min", prefix), lowest_value(codes)),
                        bound(format_text("{}quant_max", prefix), highest_value(codes))};
  require(lowest_value(codes) <= range.lowest && range.lowest < range.highest &&
              range.highest <= highest_value(codes),
          "codes from {} to {} do not fit {}", range.lowest, range.highest, codes);
  return range;
}

DType type_argument(const Call& c, std::string_view name, DType fallback) {
  return c.has(name) ? c[name].as_element_type() : fallback;
}

Operand quantize(Call& c) {
  const DType codes = c[c.has("dtype") ? "dtype" : "output_dtype"].as_element_type();
  const auto [lowest, highest] = range_of(c, codes);
  const Blocks blocks = blocks_of(c);
  const Value input = c.value("input", DType::kF32);
  const Term x = c.term(c.b.reshape(input, blocks.split));
  const Value scale = scale_of(c, blocks, DType::kF32),
              zero = zero_of(c, blocks, codes, DType::kF32);
  if (zero.dtype() == codes) {
    return c.b.reshape(quantize_within(c.b, x, scale, zero, lowest, highest), input.shape());
  }
  // Only the forms for tokens and groups add the zero point before they round.
  const bool adds_first = c.has("scales") && !c.has("axis");
  const Term steps = adds_first ? x / scale + zero : (x / scale).apply(UnaryKind::kRound) + zero;
  const Value one = steps.number(1);
  const Value y = adds_first ? steps : steps.apply(UnaryKind::kTrunc);
  return c.b.reshape(quantize_within(c.b, y, one, c.b.scalar(0, codes), lowest, highest),
                     input.shape());
}

// A weight's codes take a byte or more each in the file, whatever their range.
Value narrow_codes(Builder& b, Value codes, CodeRange range) {
  constexpr int kMostPackedBits = 6;  // Unpacking 7 bits costs more than it saves.
  const Tensor* constant = codes.constant();
  const DType byte = range.lowest < 0 ? DType::kI8 : DType::kU8;
  if (!constant || range.lowest < lowest_value(byte) || range.highest > highest_value(byte)) {
    return codes;
  }
  const auto largest = static_cast<unsigned>(std::max(range.highest, -range.lowest - 1));
  const int bits = static_cast<int>(std::bit_width(largest)) + (byte == DType::kI8);
  if (bits > kMostPackedBits && size_of(codes.dtype()) == 1) return codes;
  if (!fits(*constant, byte)) return codes;
  const Tensor bytes = constant->cast(byte);
  return b.constant(bits > kMostPackedBits ? bytes : eval::packed_if_possible(bytes, bits));
}

// Halves are computed as such only if their scales are, so that the result is rounded once.
DType dequantized_type(DType scales, DType result) {
  return scales == result && result != DType::kF64 ? result : DType::kF32;
}

Operand dequantize(Call& c) {
  const Value input = c.tensor("input");
  const Value codes =
      input.constant() ? narrow_codes(c.b, input, range_of(c, input.dtype())) : input;
  const DType result =
      type_argument(c, c.has("out_dtype") ? "out_dtype" : "output_dtype", DType::kF32);
  const DType floats = dequantized_type(c[c.has("scales") ? "scales" : "scale"].dtype(), result);
  const Blocks blocks = blocks_of(c);
  const Value y = c.b.add(Dequantize{}, c.b.reshape(codes, blocks.split),
                          scale_of(c, blocks, floats), zero_of(c, blocks, codes.dtype(), floats));
  return c.b.cast(c.b.reshape(y, input.shape()), result);
}

// ExecuTorch's tables. Those of 2 and 4 bits are packed, with half their range added to each code.
template <int kBits>
Operand quantized_embedding(Call& c) {
  Value codes = c.tensor("weight");
  const Value scales = c.tensor("weight_scales");
  require(codes.rank() == 2 && (scales.rank() == 1 || scales.rank() == 2),
          "the weight {} and its scales {} must be matrices", codes.shape(), scales.shape());
  if (kBits == 8) {
    codes = narrow_codes(c.b, codes, range_of(c, codes.dtype(), "weight_"));
  } else {
    require(codes.constant() && codes.dtype() == DType::kU8, "the weight must be constant bytes");
    codes = c.b.constant(kBits == 4 ? eval::nibbles_from_high(*codes.constant())
                                    : eval::fields_of(*codes.constant(), kBits));
  }
  const int64_t groups = scales.rank() == 2 ? fixed(scales.dim(1), "the number of groups") : 1;
  require(groups > 0, "the weight has no scales");
  const Blocks blocks = in_groups(codes.shape(), floor_div(codes.dim(1), groups));
  const DType result = c.dtype_or(scales.dtype());
  const DType floats = dequantized_type(scales.dtype(), result);
  const Value given = c.optional_tensor("weight_zero_points", floats);
  const Term stated = c.term(given ? given : c.b.scalar(0, floats));
  const Value zero = kBits == 8 ? stated : stated + (1 << (kBits - 1));
  const Value table = c.b.add(Dequantize{}, c.b.reshape(codes, blocks.split),
                              spread(c.b, c.b.cast(scales, floats), blocks),
                              spread(c.b, narrow_zero(c.b, zero, codes.dtype(), floats), blocks));
  const Value indices =
      checked_indices(c.b, c.tensor("indices"), codes.dim(0), Negatives::kRefused);
  return c.b.cast(c.b.add(Gather{}, c.b.reshape(table, codes.shape()), indices), result);
}

// The least and the greatest element of each block, with zero between them.
struct Extremes {
  Term low, high;
};

Extremes extremes_of(const Call& c, const Blocks& blocks, DType dtype) {
  const Value x = c.b.reshape(c.value("input", dtype), blocks.split);
  const bool is_one_block = blocks.parameters.element_count() == 1;
  const auto extreme = [&](ReduceKind kind, BinaryKind with_zero) {
    const Ints axes = is_one_block ? axis_range(0, x.rank()) : blocks.within;
    return c.term(axes.empty() ? x : reduce(c.b, kind, x, axes, !is_one_block))
        .apply(with_zero, 0.0);
  };
  return {extreme(ReduceKind::kMin, BinaryKind::kMin), extreme(ReduceKind::kMax, BinaryKind::kMax)};
}

struct Parameters {
  Value scale, zero;
};

Parameters asymmetric(const Extremes& x, CodeRange range, double least_scale, DType codes) {
  Builder& b = x.low.builder;
  const Value scale =
      ((x.high - x.low) / (range.highest - range.lowest)).apply(BinaryKind::kMax, least_scale);
  return {scale, b.add(Quantize{}, (-x.low).value, scale, b.scalar(range.lowest, codes))};
}

Term symmetric_scale(const Extremes& x, CodeRange range) {
  return x.high.apply(BinaryKind::kMax, -x.low) / ((range.highest - range.lowest) / 2);
}

Operand as_results(Builder& b, const Parameters& chosen, const Shape& shape, DType scale,
                   DType zero) {
  const Value zeros =
      chosen.zero.rank() == 0 ? b.broadcast(chosen.zero, shape) : b.reshape(chosen.zero, shape);
  return Values{b.cast(b.reshape(chosen.scale, shape), scale), b.cast(zeros, zero)};
}

Operand choose_affine(Call& c) {
  const DType floats = c.variable("input").dtype(), codes = c["target_dtype"].as_element_type();
  const CodeRange range = range_of(c, codes);
  const Blocks blocks = blocks_of(c);
  // Given no axes, PyTorch would reduce over all of them.
  require(!blocks.within.empty(), "blocks of one element are not supported");
  const Extremes x = extremes_of(c, blocks, floats);
  const double least = c.has("eps") ? c.number("eps") : floats == DType::kF16 ? 0x1p-14 : FLT_MIN;
  const std::string& mapping = c["mapping_type"].as_text();
  Parameters chosen;
  DType zero_type = DType::kI32;
  if (mapping == "ASYMMETRIC") {
    chosen = asymmetric(x, range, least, codes);
  } else {
    require(mapping == "SYMMETRIC" || mapping == "SYMMETRIC_NO_CLIPPING_ERR",
            "mapping type {} is unknown", quote(mapping));
    const Term scale = mapping == "SYMMETRIC"
                           ? symmetric_scale(x, range)
                           : (x.low / range.lowest).apply(BinaryKind::kMax, x.high / range.highest);
    chosen = {scale.apply(BinaryKind::kMax, least),
              c.b.scalar(std::trunc((range.highest + range.lowest + 1) / 2), codes)};
    zero_type = floats;
  }
  Shape shape;
  for (int axis = 0; axis < blocks.parameters.rank(); ++axis) {
    if (!contains(blocks.within, axis)) shape.push_back(blocks.parameters[axis]);
  }
  return as_results(c.b, chosen, c.flag("keepdim") ? blocks.counts : shape,
                    type_argument(c, "scale_dtype", floats),
                    type_argument(c, "zero_point_dtype", zero_type));
}

template <bool kSymmetric>
Operand choose_per_tensor(Call& c) {
  const DType codes = c["dtype"].as_element_type();
  const CodeRange range = range_of(c, codes);
  const Extremes x = extremes_of(c, blocks_of(c), DType::kF32);
  const Parameters chosen =
      kSymmetric ? Parameters{symmetric_scale(x, range).apply(BinaryKind::kMax, c.number("eps")),
                              c.b.scalar(codes == DType::kU8 ? 128 : 0, codes)}
                 : asymmetric(x, range, c.number("eps"), codes);
  return as_results(c.b, chosen, {1}, DType::kF64, DType::kI64);
}

Operand choose_per_token(Call& c) {
  constexpr double kLeastPeak = 1e-5;
  const Blocks tokens = tokens_of(c);
  const Extremes x = extremes_of(c, tokens, DType::kF32);
  const Term peak = x.high.apply(BinaryKind::kMax, -x.low).apply(BinaryKind::kMax, kLeastPeak);
  // The exporter records these types, though the operator gives f32 when it is run in Python.
  return as_results(c.b, {peak / INT8_MAX, c.b.scalar(0, DType::kI8)}, tokens.counts, DType::kF64,
                    DType::kI64);
}

// PyTorch takes the zero point from whichever end gives less error. They differ only when the scale
// is at its least.
Operand choose_per_token_asymmetric(Call& c) {
  const Blocks tokens = tokens_of(c);
  const Extremes x = extremes_of(c, tokens, DType::kF32);
  const Value scale = ((x.high - x.low) / UINT8_MAX).apply(BinaryKind::kMax, FLT_EPSILON);
  const Term low = x.low / scale, high = x.high / scale;
  const Term zero =
      ((low + INT8_MIN) + (high + INT8_MAX) > 0).select(INT8_MIN - low, INT8_MAX - high);
  const Value codes =
      c.b.add(Quantize{}, zero.value, zero.number(1).value, c.b.scalar(0, DType::kI8));
  return as_results(c.b, {scale, codes}, tokens.counts, DType::kF64, DType::kI64);
}

constexpr std::string_view kPerTensor =
    "input, scale, zero_point, quant_min, quant_max, dtype, out_dtype";
constexpr std::string_view kPerChannel =
    "input, scales, zero_points, axis, quant_min, quant_max, dtype, out_dtype";
constexpr std::string_view kPerToken =
    "input, scales, zero_points, quant_min, quant_max, dtype, output_dtype";
constexpr std::string_view kPerGroup =
    "input, scales, zero_points, quant_min, quant_max, dtype, group_size, output_dtype";
constexpr std::string_view kChoice = "input, quant_min, quant_max, eps, dtype";
constexpr std::string_view kTable =
    "weight, weight_scales, weight_zero_points, weight_quant_min, weight_quant_max, indices, dtype";

constexpr Importer kQuantizedImporters[] = {
    {"quantized_decomposed::quantize_per_tensor quantized_decomposed::quantize_per_tensor.tensor "
     "quantized_decomposed::quantize_per_tensor.tensor2",
     kPerTensor, quantize},
    {"quantized_decomposed::quantize_per_channel", kPerChannel, quantize},
    {"quantized_decomposed::quantize_per_token", kPerToken, quantize},
    {"quantized_decomposed::quantize_per_channel_group", kPerGroup, quantize},
    {"torchao::quantize_affine",
     "input, block_size, scale, zero_point, output_dtype, quant_min, quant_max", quantize},

    {"quantized_decomposed::dequantize_per_tensor "
     "quantized_decomposed::dequantize_per_tensor.tensor "
     "quantized_decomposed::dequantize_per_tensor.tensor2",
     kPerTensor, dequantize},
    {"quantized_decomposed::dequantize_per_channel", kPerChannel, dequantize},
    {"quantized_decomposed::dequantize_per_token", kPerToken, dequantize},
    {"quantized_decomposed::dequantize_per_channel_group", kPerGroup, dequantize},
    {"torchao::dequantize_affine",
     "input, block_size, scale, zero_point, input_dtype, quant_min, quant_max, output_dtype",
     dequantize},

    {"quantized_decomposed::choose_qparams.tensor", kChoice, choose_per_tensor<false>},
    {"quantized_decomposed::choose_qparams_symmetric.tensor", kChoice, choose_per_tensor<true>},
    {"quantized_decomposed::choose_qparams_per_token", "input, dtype", choose_per_token},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric", "input, dtype",
     choose_per_token_asymmetric},
    {"torchao::choose_qparams_affine",
     "input, mapping_type, block_size, target_dtype, quant_min, quant_max, eps, scale_dtype, "
     "zero_point_dtype, keepdim=False",
     choose_affine},

    {"quantized_decomposed::embedding_byte quantized_decomposed::embedding_byte.dtype", kTable,
     quantized_embedding<8>},
    {"quantized_decomposed::embedding_4bit quantized_decomposed::embedding_4bit.dtype", kTable,
     quantized_embedding<4>},
    {"quantized_decomposed::embedding_2bit quantized_decomposed::embedding_2bit.dtype", kTable,
     quantized_embedding<2>},
};

}  // namespace

Importers quantized_importers() { return kQuantizedImporters; }

}  // namespace pippin::torch
