// Making weighted layers, and folding their neighbours into them.
#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weights.h"
#include "eval/peak.h"
#include "ir/compose/quantization.h"
#include "ir/ops/layout.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/quantize.h"
#include "ir/ops/window.h"
#include "ir/rewrite.h"
#include "ir/stored_weight.h"

namespace pippin::passes {
namespace {

// Scaling a shared weight makes a second copy, which is worth it only up to this many elements.
constexpr int64_t kCheapToCopy = 4096;

// x, if `value` is x with its last two axes swapped.
Value swapped_matrices(Value value) {
  const Transpose* op = made_by<Transpose>(value);
  if (!op) return {};
  Ints swap = axis_range(0, value.rank());
  std::iter_swap(swap.end() - 2, swap.end() - 1);
  return op->perm == swap ? input_of<Transpose>(value) : Value();
}

bool is_weight(Value value) {
  if (value.constant() || stored_weight(value)) return true;
  return (made_by<Dequantize>(value) || made_by<Depalettize>(value)) &&
         std::ranges::all_of(value.producer().inputs(), &Value::constant);
}

// The same, also if it was the codes that were swapped, as for a quantized embedding that is tied.
Value swapped_weight(Value value, Builder& b) {
  const auto* op = made_by<Dequantize>(value);
  if (!op) return swapped_matrices(value);
  const auto [codes, scale, zero] = value.producer().inputs<3>();
  const Value swapped = swapped_matrices(codes);
  if (!swapped || !swapped.constant() || !op->block.empty() || scale.rank() > 0 || zero.rank() > 0)
    return {};
  return b.add(*op, swapped, scale, zero);
}

Replacement simplify_matmul(const MatMul& op, Node node, Builder& b) {
  const Value swapped = swapped_weight(node.input(1), b);
  const Value right = swapped ? swapped : node.input(1);
  const bool transpose_b = op.transpose_b != static_cast<bool>(swapped);
  if (right.rank() == 2 && is_float(right.dtype()) && is_weight(right)) {
    const Value bias = b.constant(Tensor::full(right.dtype(), {node.result().dim(-1).value()}, 0));
    return b.add(Linear{.transposed = !transpose_b}, node.input(0), right, bias);
  }
  return swapped ? b.add(MatMul{transpose_b}, node.input(0), right) : kKeep;
}

Replacement simplify_linear(const Linear& op, Node node, Builder& b) {
  const Value weight = swapped_matrices(node.input(1));
  return weight ? b.add(Linear{!op.transposed, op.may_round_input}, node.input(0), weight,
                        node.input(2))
                : kKeep;
}

// How a layer's channels lie in its result and in its weight.
struct Channels {
  Shape in_result;   // The channel axes, then a 1 for each later axis.
  Ints weight_view;  // A shape for the weight...
  Ints in_weight;    // ...and the shape in which the channels broadcast over that.
};

std::optional<Channels> channels_of(Node layer) {
  if (layer.inputs().size() != 3 || !layer.input(1).shape().is_static()) return std::nullopt;
  const Shape& y = layer.result().shape();
  const Ints weight = layer.input(1).shape().to_ints();
  if (const auto* norm = layer.as<LayerNorm>(); norm && y.from(norm->axis).is_static()) {
    // Instance norm's axes are a whole picture, which its scalars should not grow to.
    if (weight.empty() && norm->axis != y.rank() - 1) return std::nullopt;
    return Channels{y.from(norm->axis), weight, y.from(norm->axis).to_ints()};
  }
  if (const auto* linear = layer.as<Linear>()) {
    const int64_t count = weight[linear->transposed ? 1 : 0];
    return Channels{{count}, weight, linear->transposed ? Ints{count} : Ints{count, 1}};
  }
  const auto* up = layer.as<ConvTranspose>();
  if (!up && !layer.as<Conv>()) return std::nullopt;
  const Shape in_result = Shape(y.rank() - 1, 1).with(0, y[1]);
  if (!up) {
    Ints in_weight(weight.size(), 1);
    in_weight[0] = weight[0];
    return Channels{in_result, weight, in_weight};
  }
  const int64_t taps = element_count({weight.begin() + 2, weight.end()});
  return Channels{in_result,
                  {up->groups, weight[0] / up->groups, weight[1], taps},
                  {up->groups, 1, weight[1], 1}};
}

// The largest magnitude; NaN if there is one.
double peak_of(const Tensor& tensor) {
  const Tensor wide = tensor.cast(DType::kF64);
  double peak = 0;
  for (const double value : wide.data<double>()) {
    if (std::isnan(value)) return value;
    peak = std::max(peak, std::abs(value));
  }
  return peak;
}

// Only f16 has so little range that the product could overflow, or fall where it has few digits,
// though the layer's result does neither.
bool survives_scaling(const Tensor& weight, const Tensor& factors) {
  if (weight.dtype() != DType::kF16) return peak_of(factors) <= highest_value(weight.dtype());
  constexpr double kSmallestSafePeak = 0x1p-10;
  const double peak = finite_peak(weight);
  for (int64_t i = 0; i < factors.size(); ++i) {
    const double factor = std::abs(factors.at(i));
    if (!(peak * factor <= Half::kMax)) return false;
    if (factor > 0 && factor < 1 && peak * factor < kSmallestSafePeak) return false;
  }
  return true;
}

// A weight times per-channel factors, as an earlier step of the same sweep may have left it.
struct ScaledWeight {
  Value weight;
  Tensor factors;
};

ScaledWeight as_scaled_weight(Value value, const Channels& channels) {
  const Value viewed = input_of<Reshape>(if_unshared(value));
  const auto [weight, factors] =
      operands_of(BinaryKind::kMul, if_unshared(viewed ? viewed : value));
  if (weight && weight.constant() && weight.shape() == Shape(channels.weight_view) &&
      factors.constant() && factors.shape() == Shape(channels.in_weight)) {
    return {weight, *factors.constant()};
  }
  return {value, Tensor::full(value.dtype(), channels.in_weight, 1)};
}

Value scale_quantized_weight(Value weight, BinaryKind kind, const Tensor& by,
                             const Channels& channels, Builder& b) {
  const Tensor one = Tensor::full(DType::kF64, {}, 1);
  Tensor factors = compute(Binary{kind}, {one, by.cast(DType::kF64)}).reshaped(channels.in_weight);
  const std::span<const double> each = factors.data<double>();
  // A layer in fp16 could not hold unscaled sums.
  const auto can_fold = [](double factor) { return std::abs(factor) < kFactorOfSums; };
  if (each.empty() || !std::ranges::all_of(each, can_fold)) return {};
  if (std::ranges::count(each, each[0]) == std::ssize(each)) {
    return scale_quantized(weight, Tensor::full(DType::kF64, {}, each[0]), b);
  }
  if (weight.shape() != Shape(channels.weight_view)) return {};
  return scale_quantized(weight, factors, b);
}

Value scale_weight(Value value, BinaryKind kind, const Tensor& by, const Channels& channels,
                   Builder& b) {
  if (is_compressed(value)) return scale_quantized_weight(value, kind, by, channels, b);
  const auto [weight, earlier] = as_scaled_weight(value, channels);
  const Tensor* elements = weight.constant();
  if (!elements || (!if_unshared(weight) && elements->size() > kCheapToCopy)) return {};
  const Tensor factors = compute(Binary{kind}, {earlier, by.reshaped(channels.in_weight)});
  if (!survives_scaling(*elements, factors)) return {};

  const Value product =
      b.add(Binary{BinaryKind::kMul},
            Values{b.constant(elements->reshaped(channels.weight_view)), b.constant(factors)});
  return value.rank() == 0 ? product : b.reshape(product, value.shape());
}

Replacement fold_into_layer(BinaryKind kind, Value y, const Tensor& operand, Builder& b) {
  const Node layer = y.producer();
  const std::optional<Channels> channels = channels_of(layer);
  if (!channels || !layer.input(2).constant()) return kKeep;
  const Shape& shape = channels->in_result;
  Shape padded = concat(Shape(y.rank() - shape.rank(), 1), shape);
  if (!broadcasts_to(operand.shape(), padded)) return kKeep;

  const Ints bias_shape = (layer.as<LayerNorm>() ? shape : shape.before(1)).to_ints();
  const Tensor per_channel = compute(Broadcast{std::move(padded)}, {operand}).reshaped(bias_shape);
  const Tensor bias = compute(Binary{kind}, {*layer.input(2).constant(), per_channel});
  if (!std::isfinite(peak_of(bias))) return kKeep;

  name_after(b, y);
  Value weight = layer.input(1);
  if (kind == BinaryKind::kMul || kind == BinaryKind::kDiv) {
    weight = scale_weight(weight, kind, per_channel, *channels, b);
    if (!weight) return kKeep;
  }
  return b.add(layer.op(), layer.input(0), weight, b.constant(bias));
}

// The constant pad that surrounds `value` with zeros, perhaps before it was quantized or
// dequantized.
Value zero_padding_of(Value value) {
  Value padded = value;
  std::optional<double> zero = 0;
  if (const Value codes = if_unshared(codes_of(value))) {
    padded = codes;
    zero = uniform_value(value.producer().input(2));
    if (const Node maker = codes.producer(); quantizes_per_tensor(maker)) {
      if (uniform_value(maker.input(2)) != zero || uniform_value(maker.input(1)).value_or(0) == 0)
        return {};
      padded = maker.input(0);
      zero = zero ? std::optional(0.0) : zero;
    }
  }
  const Pad* pad = made_by<Pad>(padded);
  const bool is_zeros = pad && pad->mode == PadMode::kConstant && zero &&
                        uniform_value(padded.producer().input(1)) == zero;
  return is_zeros ? padded : Value();
}

// `value` again, from what `padded` was before its pad.
Value without_pad(Value value, Value padded, Builder& b) {
  if (value == padded) return input_of<Pad>(padded);
  Values inputs = value.producer().inputs();
  inputs[0] = without_pad(inputs[0], padded, b);
  name_after(b, value);
  return b.add(value.producer().op(), inputs);
}

}  // namespace

bool simplify_matmuls(Graph& graph) {
  const bool changed = rewrite<MatMul>(graph, simplify_matmul);
  return rewrite<Linear>(graph, simplify_linear) || changed;
}

bool fold_affine(Graph& graph) {
  return rewrite<Binary>(graph, [](const Binary& op, Node node, Builder& b) {
    using enum BinaryKind;
    if (op.kind != kAdd && op.kind != kSub && op.kind != kMul && op.kind != kDiv) return kKeep;
    auto [y, operand] = node.inputs<2>();
    if (y.constant() && is_commutative(op.kind)) std::swap(y, operand);
    if (!operand.constant() || !if_unshared(y)) return kKeep;
    return fold_into_layer(op.kind, y, *operand.constant(), b);
  });
}

bool fold_padding(Graph& graph) {
  return rewrite<Conv>(graph, [](Conv conv, Node node, Builder& b) {
    const Value padded = zero_padding_of(node.input(0));
    if (!padded) return kKeep;
    const Pad* pad = made_by<Pad>(padded);
    const Value x = input_of<Pad>(padded);
    if (x.shape().before(2) != padded.shape().before(2) || !pad->before.is_static() ||
        !pad->after.is_static()) {
      return kKeep;
    }
    Window& window = conv.window;
    for (int axis = 0; axis < window.rank(); ++axis) {
      if (x.dim(axis + 2) == 0) return kKeep;
      window.pads_before[axis] = window.pads_before[axis] + pad->before[axis + 2];
      window.pads_after[axis] = window.pads_after[axis] + pad->after[axis + 2];
    }
    const Value unpadded = without_pad(node.input(0), padded, b);
    name_after(b, node.result());
    return b.add(conv, unpadded, node.input(1), node.input(2));
  });
}

}  // namespace pippin::passes
