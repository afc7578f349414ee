#include "compiler/coreml/precision/rules.h"

#include "eval/peak.h"
#include "ir/ops/core.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/recurrent.h"
#include "ir/ops/window.h"

namespace pippin::coreml::precision {

bool ValueSet::has_any(const Values& values) const {
  return std::ranges::any_of(values, [&](Value value) { return has(value); });
}

bool ValueSet::has_all(const Values& values) const {
  return std::ranges::all_of(values, [&](Value value) { return has(value); });
}

void ValueSet::add(const Values& values) {
  for (const Value value : values) add(value);
}

Draft::Draft(const Graph& graph)
    : graph(graph),
      nodes(graph.nodes().size(), {.float_type = DType::kF16}),
      peaks_(graph.value_count()) {
  for (const Node node : graph.nodes()) {
    if (!makes_floats(node) || !node.result().constant()) continue;
    peaks_[node.result().id()] = finite_peak(*node.result().constant());
  }
}

void Draft::keep(Node node, std::string_view reason) {
  NodePrecision& precision = nodes[node.id()];
  precision.float_type = DType::kF32;
  if (precision.reason.empty()) precision.reason = reason;
}

bool makes_floats(Node node) { return node.result_count() > 0 && is_float(node.result().dtype()); }

bool works_on_floats(Node node) {
  return !is_any<Input, Constant>(node) && (makes_floats(node) || !float_data(node).empty());
}

bool is_elementwise(Node node) { return is_any<Unary, Binary, Select, Cast>(node); }

bool is_bounded(Node node) {
  using enum UnaryKind;
  const Unary* unary = node.as<Unary>();
  if (unary && unary->kind == kClamp)
    return unary->alpha >= -Half::kMax && unary->beta <= Half::kMax;
  return is_any<Softmax, LayerNorm>(node) ||
         is_kind<Unary>(
             node, {kSign, kLog, kLog1p, kErf, kSin, kCos, kAtan, kTanh, kSigmoid, kHardSigmoid});
}

bool only_moves(Node node) {
  return moves_elements(node) ||
         (node.as<Cast>() && makes_floats(node) && is_float(node.input(0).dtype()));
}

bool is_weighted(Node node) {
  // Shorter products are positions times frequencies, or transforms of points and colours.
  constexpr int64_t kLongestLightProduct = 4;
  if (is_any<Linear, MatMul>(node))
    return node.input(0).dim(-1).upper_bound() > kLongestLightProduct;
  return is_any<Conv, ConvTranspose, Attention, Recurrent>(node);
}

Value before_layout(Value value) {
  while (is_any<Reshape, Transpose>(value.producer())) value = value.producer().input(0);
  return value;
}

Values float_data(Node node) {
  Values data = node.inputs();
  std::erase_if(data, [](Value value) { return !is_float(value.dtype()) || value.constant(); });
  return data;
}

}  // namespace pippin::coreml::precision
