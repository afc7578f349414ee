// Bringing quantized graphs to the form that back ends fuse: a weight goes straight into its layer,
// and a layer has a dequantize just before it and a quantize just after.
#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weights.h"
#include "ir/compose/quantization.h"
#include "ir/ops/layout.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/window.h"
#include "ir/rewrite.h"

namespace pippin::passes {
namespace {

bool is_single(Value value) { return value.shape().element_count() == 1; }

bool only_moves_elements(Node node) {
  return node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>();
}

// Biases and the parameters of norms are too small to be worth keeping as integers.
Replacement expand_vector(Node node, Builder& b) {
  constexpr int64_t kLongestVector = 1 << 18;
  if (!std::ranges::all_of(node.inputs(), &Value::constant)) return kKeep;
  const Tensor& codes = *node.input(0).constant();
  const bool is_vector = codes.rank() <= 1 && codes.size() <= kLongestVector;
  if (!is_vector && size_of(codes.stored_dtype()) < 4) return kKeep;
  const Tensors operands = {codes, *node.input(1).constant(), *node.input(2).constant()};
  return b.constant(compute(node.op(), operands));
}

Replacement move_into_codes(Node layout, Builder& b) {
  const Value x = layout.input(0);
  if (is_compressed(x)) {
    if (!layout.result().shape().is_static()) return kKeep;
    name_after(b, x);
    if (layout.as<Reshape>()) return reshape_compressed(x, layout.result().shape().to_ints(), b);
    if (const auto* slice = layout.as<Slice>()) return slice_quantized(x, *slice, b);
    const auto* transpose = layout.as<Transpose>();
    return transpose && if_unshared(x) ? transpose_compressed(x, transpose->perm, b) : kKeep;
  }
  if (!codes_of(x) || input_of<Dequantize>(x).constant()) return kKeep;
  const auto [codes, scale, zero] = x.producer().inputs<3>();
  const Value moved = b.add(layout.op(), codes);
  name_after(b, x);
  return b.add(Dequantize{}, moved, scale, zero);
}

// Whether every code comes back from its float, which takes enough digits and enough range.
bool survives_round_trip(DType codes, Value scale) {
  const Tensor* scales = scale.constant();
  const int widest = scale.dtype() == DType::kF32 ? 2 : scale.dtype() == DType::kF16 ? 1 : 0;
  if (!scales || size_of(codes) > widest) return false;
  const double span = highest_value(codes) - lowest_value(codes);
  for (int64_t i = 0; i < scales->size(); ++i) {
    const double size = std::abs(scales->at(i));
    if (!(size >= 0x1p-126 && size * span <= highest_value(scale.dtype()))) return false;
  }
  return true;
}

Replacement simplify_quantize(Node node, Builder& b) {
  const auto [x, scale, zero] = node.inputs<3>();
  if (const auto* op = made_by<Dequantize>(x); op && op->block.empty()) {
    const auto [codes, earlier_scale, earlier_zero] = x.producer().inputs<3>();
    const bool undoes = is_same_parameter(scale, earlier_scale) &&
                        is_same_parameter(zero, earlier_zero) &&
                        survives_round_trip(codes.dtype(), scale);
    return undoes ? codes : kKeep;
  }
  const Node layout = x.producer();
  if (!quantizes_per_tensor(node) || !if_unshared(x) ||
      !(layout.as<Reshape>() || layout.as<Transpose>())) {
    return kKeep;
  }
  const Value codes = b.add(Quantize{}, layout.input(0), scale, zero);
  name_after(b, x);
  return b.add(layout.op(), codes);
}

// So that a parameter of shape [1] counts as one for the whole tensor.
Replacement flatten_parameters(Node node, Builder& b) {
  const auto [x, scale, zero] = node.inputs<3>();
  if (!is_single(scale) || !is_single(zero) || scale.rank() + zero.rank() == 0 ||
      !scale.constant() || !zero.constant()) {
    return kKeep;
  }
  return b.add(node.as<Quantize>() ? Op(Quantize{}) : Op(Dequantize{}), x,
               b.constant(scale.constant()->reshaped({})),
               b.constant(zero.constant()->reshaped({})));
}

// As in `(codes.float() - zeros) * scales`.
Replacement fold_into_parameters(const Binary& op, Node node, Builder& b) {
  if (op.kind != BinaryKind::kMul && op.kind != BinaryKind::kSub) return kKeep;
  auto [weight, operand] = node.inputs<2>();
  if (op.kind == BinaryKind::kMul && weight.constant()) std::swap(weight, operand);
  const Tensor* each = operand.constant();
  if (!each || !is_compressed(if_unshared(weight)) || weight.type() != node.result().type()) {
    return kKeep;
  }
  // With a parameter for each element, the weight would be larger than its floats.
  if (weight.shape().element_count() == each->size()) return kKeep;
  name_after(b, weight);
  return op.kind == BinaryKind::kMul ? scale_quantized(weight, *each, b)
                                     : shift_codes(weight, *each, b);
}

Replacement simplify_quantized_node(Node node, Builder& b) {
  if (const auto* op = node.as<Binary>()) return fold_into_parameters(*op, node, b);
  if (only_moves_elements(node)) return move_into_codes(node, b);
  if (!node.as<Quantize>() && !node.as<Dequantize>()) return kKeep;
  if (const Value flattened = flatten_parameters(node, b)) return flattened;
  return node.as<Quantize>() ? simplify_quantize(node, b) : expand_vector(node, b);
}

// A layer that sums products of codes, each under some constant scale, and adds nothing.
bool sums_codes(Value y) {
  if (!if_unshared(y) || !(made_by<Linear>(y) || made_by<Conv>(y))) return false;
  const auto [x, weight, bias] = y.producer().inputs<3>();
  return made_by<Dequantize>(x) && made_by<Dequantize>(x)->block.empty() &&
         uniform_value(x.producer().input(1)) && is_compressed(weight) && uniform_value(bias) == 0;
}

// What the sums of a layer are multiplied by.
struct SumScales {
  Value sums;
  Value of_input;  // Known only at run time.
  Tensor constant;
};

std::optional<SumScales> split_scales(Value value) {
  const Product product = as_product(value);
  if (std::ranges::none_of(product.factors, sums_codes)) return std::nullopt;
  SumScales scales{.constant = Tensor::full(DType::kF64, {}, product.coefficient)};
  Values factors;
  for (const Value factor : product.factors) {
    // Layers with equal scales share their product.
    const auto [left, right] = operands_of(BinaryKind::kMul, factor);
    const Values parts =
        left && (left.constant() || right.constant()) ? Values{left, right} : Values{factor};
    factors.insert(factors.end(), parts.begin(), parts.end());
  }
  for (const Value factor : factors) {
    if (const Tensor* constant = factor.constant()) {
      if (constant->size() == 0) return std::nullopt;
      if (constant->size() > 1 && scales.constant.size() > 1) return std::nullopt;
      scales.constant =
          compute(Binary{BinaryKind::kMul}, {scales.constant, constant->cast(DType::kF64)});
    } else if (!scales.sums && sums_codes(factor)) {
      scales.sums = factor;
    } else if (!scales.of_input) {
      scales.of_input = factor;
    } else {
      return std::nullopt;
    }
  }
  if (!scales.sums || scales.sums.type() != value.type()) return std::nullopt;
  return scales;
}

// The shape in which a constant with an element for each channel of a layer's result, or just one,
// broadcasts over its weight.
std::optional<Ints> shape_over_weight(const Tensor& constant, Node layer) {
  if (constant.size() == 1) return Ints();
  const auto* linear = layer.as<Linear>();
  const int from_end = linear ? 1 : layer.result().rank() - 1;
  if (constant.rank() < from_end || constant.shape().end()[-from_end] != constant.size() ||
      layer.result().dim(-from_end) != constant.size()) {
    return std::nullopt;
  }
  Ints shape(layer.input(1).rank(), 1);
  shape[linear && linear->transposed ? 1 : 0] = constant.size();
  return shape;
}

Value before_reshape(Value value) {
  return made_by<Reshape>(value) ? input_of<Reshape>(value) : value;
}

// Whether `factor` is the scale with which `codes` were made: one number, or one for each row.
bool is_scale_of(Value codes, Value factor, Node layer) {
  const Value own = codes.producer().input(1);
  if (own.dtype() != factor.dtype() || before_reshape(own) != before_reshape(factor)) return false;
  const auto is_per_row = [](Value scale, Value x) {
    return scale.shape() == x.shape().with(x.rank() - 1, 1);
  };
  return is_single(own) ||
         (layer.as<Linear>() && is_per_row(own, codes) && is_per_row(factor, layer.result()));
}

// The codes that a layer reads. Those of a linear layer may have been reshaped into rows.
Value codes_read_by(Node layer) {
  const auto [codes, scale, zero] = layer.input(0).producer().inputs<3>();
  const Value unshaped = input_of<Reshape>(codes);
  const bool keeps_rows = layer.as<Linear>() && made_by<Quantize>(unshaped) && zero.rank() == 0 &&
                          unshaped.rank() > 0 && unshaped.dim(-1) == codes.dim(-1);
  return keeps_rows ? unshaped : codes;
}

Replacement restore_scales(const Binary& op, Node node, Builder& b) {
  if (op.kind != BinaryKind::kMul || !is_float(node.result().dtype())) return kKeep;
  const std::optional<SumScales> scales = split_scales(node.result());
  if (!scales) return kKeep;
  const Node layer = scales->sums.producer();
  const std::optional<Ints> shape = shape_over_weight(scales->constant, layer);
  if (!shape) return kKeep;
  const Value codes = codes_read_by(layer);
  const Value stand_in = layer.input(0).producer().input(1),
              zero = layer.input(0).producer().input(2);
  const bool is_made_here = made_by<Quantize>(codes);
  const Value scale = is_made_here ? codes.producer().input(1) : scales->of_input;
  if (!scale || scale.dtype() != stand_in.dtype()) return kKeep;

  double factor = uniform_value(stand_in).value_or(1);
  if (scales->of_input) {
    if (!(is_made_here ? is_scale_of(codes, scales->of_input, layer) : is_single(scale)))
      return kKeep;
  } else {
    // Sums that are only multiplied back up to integers must stay exact.
    const double own = is_single(scale) ? uniform_value(scale).value_or(0) : 0;
    if (own == 0 || own == factor || std::abs(scales->constant.at(0)) >= kFactorOfSums)
      return kKeep;
    factor /= own;
  }
  const Tensor factors = compute(Binary{BinaryKind::kMul}, {scales->constant.reshaped(*shape),
                                                            Tensor::full(DType::kF64, {}, factor)});
  name_after(b, layer.input(1));
  const Value weight = scale_quantized(layer.input(1), factors, b);
  if (!weight) return kKeep;
  name_after(b, layer.input(0));
  const Value x = b.add(Dequantize{}, codes, is_single(scale) ? b.reshape(scale, {}) : scale, zero);
  name_after(b, scales->sums);
  return b.reshape(b.add(layer.op(), x, weight, layer.input(2)), node.result().shape());
}

}  // namespace

bool simplify_quantization(Graph& graph) { return rewrite_each(graph, simplify_quantized_node); }

bool restore_quantized_scales(Graph& graph) { return rewrite<Binary>(graph, restore_scales); }

}  // namespace pippin::passes
