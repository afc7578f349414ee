// Bringing quantized graphs to the form that back ends fuse: a weight goes straight into its layer,
// and a layer has a dequantize just before it and a quantize just after.
#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weights.h"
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
    const auto* transpose = layout.as<Transpose>();
    return transpose && if_unshared(x) ? transpose_compressed(x, transpose->perm, b) : kKeep;
  }
  if (!codes_of(x) || input_of<Dequantize>(x).constant()) return kKeep;
  const auto [codes, scale, zero] = x.producer().inputs<3>();
  const Value moved = b.add(layout.op(), codes);
  name_after(b, x);
  return b.add(Dequantize{}, moved, scale, zero);
}

bool is_same_parameter(Value a, Value b) {
  return a == b || (a.constant() && b.constant() && identical(*a.constant(), *b.constant()));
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

Replacement simplify_quantized_node(Node node, Builder& b) {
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
  SumScales scales{.constant = Tensor::full(DType::kF64, {}, product.coefficient)};
  Values factors;
  for (const Value factor : product.factors) {
    // Layers with equal scales share their product.
    const auto [left, right] = operands_of(BinaryKind::kMul, factor);
    const Values parts =
        left && (left.constant() || right.constant()) ? Values{left, right} : Values{factor};
    if (parts.size() > 1 && std::ranges::any_of(parts, sums_codes)) return std::nullopt;
    factors.insert(factors.end(), parts.begin(), parts.end());
  }
  for (const Value factor : factors) {
    if (const Tensor* constant = factor.constant()) {
      if (constant->size() > 1 && !contains(constant->shape(), constant->size())) return {};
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

Replacement restore_scales(const Binary& op, Node node, Builder& b) {
  if (op.kind != BinaryKind::kMul || !is_float(node.result().dtype())) return kKeep;
  const std::optional<SumScales> scales = split_scales(node.result());
  if (!scales) return kKeep;
  const Node layer = scales->sums.producer();
  const auto [codes, stand_in, zero] = layer.input(0).producer().inputs<3>();
  const Value own_scale = made_by<Quantize>(codes) ? codes.producer().input(1) : Value();
  const std::optional<Ints> shape = shape_over_weight(scales->constant, layer);
  if (!shape) return kKeep;

  double factor = uniform_value(stand_in).value_or(1);
  Value scale = scales->of_input;
  if (scale) {
    // Any other factor would be taken for the step between the codes.
    if (own_scale ? scale != own_scale && input_of<Reshape>(own_scale) != scale : !is_single(scale))
      return kKeep;
    const bool per_row = layer.as<Linear>() && scale.rank() > 0 && scale.dim(-1) == 1;
    if (!is_single(scale) && !(per_row && broadcasts_to(scale.shape(), codes.shape())))
      return kKeep;
  } else {
    // Sums that are only multiplied back up to integers must stay exact.
    const double own = own_scale ? uniform_value(own_scale).value_or(0) : 0;
    if (own == 0 || own == factor || own_scale.dtype() != stand_in.dtype() ||
        !is_single(own_scale) || std::abs(scales->constant.at(0)) >= kFactorOfSums) {
      return kKeep;
    }
    scale = own_scale;
    factor /= own;
  }
  const Tensor factors = compute(Binary{BinaryKind::kMul}, {scales->constant.reshaped(*shape),
                                                            Tensor::full(DType::kF64, {}, factor)});
  name_after(b, layer.input(1));
  const Value weight = scale_quantized(layer.input(1), factors, b);
  if (!weight) return kKeep;
  name_after(b, layer.input(0));
  if (own_scale) scale = own_scale;
  const Value x = b.add(Dequantize{}, codes, is_single(scale) ? b.reshape(scale, {}) : scale, zero);
  name_after(b, scales->sums);
  return b.add(layer.op(), x, weight, layer.input(2));
}

}  // namespace

bool simplify_quantization(Graph& graph) { return rewrite_each(graph, simplify_quantized_node); }

bool restore_quantized_scales(Graph& graph) { return rewrite<Binary>(graph, restore_scales); }

}  // namespace pippin::passes
