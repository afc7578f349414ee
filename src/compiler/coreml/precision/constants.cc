// Constants that fp16 cannot hold.
#include <cmath>

#include "compiler/coreml/precision/rules.h"
#include "ir/builder.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/window.h"

namespace pippin::coreml::precision {
namespace {

constexpr double kSmallestUsefulHalf = 0x1p-21;  // It still has three bits.
constexpr std::string_view kOutOfRange = "a constant is outside the range of fp16";

// The size of a node's result, from those of its operands.
double estimate_size(Node node, const std::vector<double>& sizes) {
  if (is_bounded(node)) return 1;
  if (is_kind<Binary>(node, {BinaryKind::kMul})) return sizes[0] * sizes[1];
  if (is_kind<Binary>(node, {BinaryKind::kDiv})) return sizes[0] / sizes[1];
  if (is_kind<Unary>(node, {UnaryKind::kSqrt})) return std::sqrt(sizes[0]);
  if (is_kind<Unary>(node, {UnaryKind::kReciprocal})) return 1 / sizes[0];
  const double largest = std::ranges::max(sizes);
  return is_any<Conv, ConvTranspose, Linear>(node) ? std::max(largest, 1.0) : largest;
}

// Whether fp16 would spoil a compressed weight, by its scales or its palettes.
bool has_extreme_parameters(const Draft& draft, Value value) {
  constexpr double kSmallestScale = 0x1p-16;  // It is still finer than 8-bit codes.
  const Node node = before_layout(value).producer();
  if (!is_any<Dequantize, Depalettize>(node) || !node.input(0).constant()) return false;
  const Tensor& codes = *node.input(0).constant();
  if (size_of(codes.dtype()) > 1) return false;
  const double peak = draft.peak(node.input(1));
  if (node.as<Depalettize>()) return peak > Half::kMax || (peak > 0 && peak < kSmallestNormalHalf);
  const int steps = 1 << (codes.packed_bits() ? codes.packed_bits() : 8);
  return peak * steps > Half::kMax || (peak > 0 && peak < kSmallestScale);
}

}  // namespace

// What is made from a huge or a tiny constant stays in fp32 until it is ordinary again.
void keep_extreme_values(Draft& draft) {
  const auto is_extreme = [](double size) {
    return size > Half::kMax || size < kSmallestNormalHalf;
  };
  std::vector<double> size_of_value(draft.graph.value_count(), 1);
  for (const Node node : draft.graph.nodes()) {
    const bool scales = is_kind<Binary>(node, {BinaryKind::kMul, BinaryKind::kDiv});
    std::vector<double> sizes;
    for (const Value input : node.inputs()) {
      if (!is_float(input.dtype()) || (node.as<Attention>() && sizes.size() == 3)) continue;
      double size = draft.peak(input) > Half::kMax ? draft.peak(input) : size_of_value[input.id()];
      const double factor = scales ? std::abs(uniform_value(input).value_or(0)) : 0;
      if (factor > 0 && std::isfinite(factor)) size = factor;
      const bool is_saturated =
          draft.nodes[node.id()].saturates && size > Half::kMax && input.constant();
      sizes.push_back(is_saturated ? 1 : size);
    }
    if (!std::ranges::any_of(sizes, is_extreme)) continue;
    draft.keep(node, kOutOfRange);
    const double size = estimate_size(node, sizes);
    if (makes_floats(node) && is_extreme(size)) size_of_value[node.result().id()] = size;
  }
}

// An epsilon that fp16 would round to zero must last until the division or logarithm it guards.
void keep_guarded_values(Draft& draft) {
  const auto is_tiny = [](double value) {
    return value != 0 && std::abs(value) < kSmallestUsefulHalf;
  };
  ValueSet guarded(draft.graph);
  for (const Node node : draft.graph.nodes()) {
    bool adds_guard = is_kind<Unary>(node, {UnaryKind::kClamp}) && is_tiny(node.as<Unary>()->alpha);
    for (const Value input : node.inputs()) {
      adds_guard =
          adds_guard || (is_any<Binary, Select>(node) && is_tiny(uniform_value(input).value_or(0)));
    }
    if (!adds_guard && !guarded.has_any(node.inputs())) continue;
    draft.keep(node, kOutOfRange);
    using enum UnaryKind;
    const bool passes_on = moves_elements(node) || node.as<Cast>() ||
                           is_kind<Unary>(node, {kSqrt, kRsqrt, kReciprocal}) ||
                           is_kind<Binary>(node, {BinaryKind::kPow});
    if (makes_floats(node) && (adds_guard || passes_on)) guarded.add(node.result());
  }
}

// Below its normal range fp16 loses digits. Weights get there when a small scale is folded in.
void keep_spoilt_weights(Draft& draft) {
  for (const Node node : draft.graph.nodes()) {
    const bool multiplies = is_any<Conv, ConvTranspose, Linear, MatMul>(node) ||
                            is_kind<Binary>(node, {BinaryKind::kMul, BinaryKind::kDiv});
    const int factors = multiplies ? 2 : node.as<Gather>() ? 1 : 0;
    for (int i = 0; i < factors; ++i) {
      const double peak = draft.peak(node.input(i));
      if (peak > 0 && peak < kSmallestNormalHalf) draft.keep(node, kOutOfRange);
    }
    // A compressed weight takes the type of whatever reads it.
    for (const Value input : node.inputs()) {
      if (!has_extreme_parameters(draft, input)) continue;
      draft.keep(input.producer());
      draft.keep(node, kOutOfRange);
    }
  }
}

}  // namespace pippin::coreml::precision
