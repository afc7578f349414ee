// PyTorch's decompositions spell a quantize and its dequantize in plain arithmetic.
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "ir/compose/quantization.h"
#include "ir/ops/layout.h"
#include "ir/ops/quantize.h"

namespace pippin::passes {
namespace {

// The codes that a zero point in floats was made from, perhaps in another shape, or its one value.
Value zero_point_behind(Value floats, DType codes) {
  Value source = floats;
  while (made_by<Reshape>(source) || (made_by<Cast>(source) && source.dtype() == DType::kF32)) {
    source = source.producer().input(0);
  }
  return source.dtype() == codes ? source : Value();
}

std::optional<double> whole_number(Value floats, DType codes) {
  Value source = floats;
  while (made_by<Broadcast>(source) || made_by<Reshape>(source) ||
         (made_by<Cast>(source) && (source.dtype() == codes || source.dtype() == DType::kF32))) {
    source = source.producer().input(0);
  }
  const std::optional<double> value = uniform_value(source);
  const bool is_code = value && *value == std::trunc(*value) && lowest_value(codes) <= *value &&
                       *value <= highest_value(codes);
  return is_code ? value : std::nullopt;
}

// cast(clamp(round(x * reciprocal(scale)) + zero))
Replacement recognize_quantize(const Cast& op, Node node, Builder& b) {
  const Value clamped = if_unshared(node.input(0));
  const Value shifted = if_unshared(operand_of(UnaryKind::kClamp, clamped));
  if (!shifted || shifted.dtype() != DType::kF32 || !is_integer(op.to) || size_of(op.to) != 1) {
    return kKeep;
  }
  const double lowest = made_by<Unary>(clamped)->alpha, highest = made_by<Unary>(clamped)->beta;
  if (lowest != std::trunc(lowest) || highest != std::trunc(highest) || lowest > highest ||
      lowest < lowest_value(op.to) || highest > highest_value(op.to)) {
    return kKeep;
  }
  const auto [rounded, offset] = operands_of(BinaryKind::kAdd, shifted);
  const Value steps = operand_of(UnaryKind::kRound, rounded ? rounded : shifted);
  const auto [x, inverse] = operands_of(BinaryKind::kMul, steps);
  const Value scale = operand_of(UnaryKind::kReciprocal, inverse);
  if (!scale || x.shape() != shifted.shape() || !broadcasts_to(scale.shape(), x.shape())) {
    return kKeep;
  }
  const std::optional<double> number = offset ? whole_number(offset, op.to) : 0;
  const Value codes = number ? Value() : zero_point_behind(offset, op.to);
  if (!number && (!codes || !broadcasts_to(offset.shape(), x.shape()))) return kKeep;
  const Value zero = number ? b.scalar(*number, op.to) : b.reshape(codes, offset.shape());
  return quantize_within(b, x, scale, zero, lowest, highest);
}

// (cast(codes) - zero) * scale, with the scale and the zero point that made the codes.
Replacement recognize_dequantize(Node node, Builder& b) {
  const auto [centred, scale] = operands_of(BinaryKind::kMul, node.result());
  const auto [wide, offset] = operands_of(BinaryKind::kSub, centred);
  const Value codes = input_of<Cast>(wide ? wide : centred);
  if (!made_by<Quantize>(codes) || codes.shape() != node.result().shape()) return kKeep;
  const Value zero = codes.producer().input(2);
  if (scale != codes.producer().input(1) || scale.dtype() != DType::kF32) return kKeep;
  const std::optional<double> number = offset ? whole_number(offset, codes.dtype()) : 0;
  const Value source = number ? Value() : zero_point_behind(offset, codes.dtype());
  const bool is_its_zero = number ? uniform_value(zero) == number
                                  : source && offset.shape() == zero.shape() &&
                                        source == zero_point_behind(zero, codes.dtype());
  return is_its_zero ? b.add(Dequantize{}, codes, scale, zero) : kKeep;
}

Replacement recognize_half_of_pair(Node node, Builder& b) {
  if (const auto* cast = node.as<Cast>()) return recognize_quantize(*cast, node, b);
  return node.as<Binary>() ? recognize_dequantize(node, b) : kKeep;
}

}  // namespace

bool recognize_quantize_pairs(Graph& graph) { return rewrite_each(graph, recognize_half_of_pair); }

}  // namespace pippin::passes
