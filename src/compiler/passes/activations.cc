// Activations are matched by what they compute, so the order of their factors does not matter.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "ir/rewrite.h"

namespace pippin::passes {
namespace {

using Cubic = std::array<double, 4>;  // Coefficients of 1, x, x^2 and x^3.

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j > 3) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

// `value` as a polynomial in `x`, if a few steps of arithmetic make it one.
std::optional<Cubic> as_cubic(Value value, Value x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = uniform_value(value)) return Cubic{*number};
  const Binary* op = made_by<Binary>(value);
  if (!op || depth == 6) return std::nullopt;
  auto a = as_cubic(value.producer().input(0), x, depth + 1);
  const auto b = a ? as_cubic(value.producer().input(1), x, depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  switch (op->kind) {
    case BinaryKind::kAdd:
      for (int i = 0; i < 4; ++i) (*a)[i] += (*b)[i];
      return a;
    case BinaryKind::kMul: return multiply(*a, *b);
    case BinaryKind::kDiv:
      return *b == Cubic{(*b)[0]} && (*b)[0] != 0 ? multiply(*a, {1 / (*b)[0]}) : std::nullopt;
    case BinaryKind::kPow:
      return *a == Cubic{0, 1} && *b == Cubic{3} ? std::optional(Cubic{0, 0, 0, 1}) : std::nullopt;
    default: return std::nullopt;
  }
}

bool is_cubic(Value value, Value x, const Cubic& expected) {
  const auto actual = as_cubic(value, x);
  return actual && std::equal(actual->begin(), actual->end(), expected.begin(),
                              [&](double a, double b) { return is_close(a, b, x.dtype()); });
}

// The activation that is x times `gate`, where gate.tensor is the result of `op`.
std::optional<UnaryKind> gated_kind(const Unary& op, const Affine& gate, Value x) {
  const Value argument = gate.tensor.producer().input(0);
  const auto close = [&](double a, double b) { return is_close(a, b, x.dtype()); };
  const auto gate_is = [&](double scale, double offset, const Cubic& inner) {
    return close(gate.scale, scale) && close(gate.offset, offset) && is_cubic(argument, x, inner);
  };
  constexpr double kTanhSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  using enum UnaryKind;
  if (op.kind == kSigmoid && gate_is(1, 0, {0, 1})) return kSilu;
  if (op.kind == kErf && gate_is(0.5, 0.5, {0, 1 / std::numbers::sqrt2})) return kGelu;
  if (op.kind == kTanh && gate_is(0.5, 0.5, {0, kTanhSlope, 0, kTanhSlope * 0.044715})) {
    return kGeluTanh;
  }
  if (op.kind == kHardSigmoid && close(op.alpha, 1.0 / 6) && op.beta == 0.5f &&
      gate_is(1, 0, {0, 1})) {
    return kHardSwish;
  }
  if (op.kind == kClamp && op.alpha == 0 && op.beta == 6 && gate_is(1.0 / 6, 0, {3, 1})) {
    return kHardSwish;
  }
  return std::nullopt;
}

Replacement recognize_gated(Value y, Builder& b) {
  const auto [coefficient, factors] = as_product(y);
  if (factors.size() != 2) return kKeep;
  for (const auto& [x, factor] : both_orders({factors[0], factors[1]})) {
    if (x.type() != y.type() || !if_unshared(factor)) continue;
    Affine gate = as_affine(factor);
    gate.scale *= coefficient;
    gate.offset *= coefficient;
    const Unary* op = made_by<Unary>(if_unshared(gate.tensor));
    if (const auto kind = op ? gated_kind(*op, gate, x) : std::nullopt) {
      name_after(b, gate.tensor);
      return b.add(Unary{*kind}, x);
    }
  }
  return kKeep;
}

// clamp(a * x + b, 0, top) / top.
Replacement recognize_hard_sigmoid(Value y, Builder& b) {
  const Affine outer = as_affine(y);
  const Unary* clamp = made_by<Unary>(outer.tensor == y ? y : if_unshared(outer.tensor));
  if (!clamp || clamp->kind != UnaryKind::kClamp || clamp->alpha != 0 || outer.offset != 0 ||
      outer.scale <= 0 || !is_close(outer.scale * clamp->beta, 1, y.dtype())) {
    return kKeep;
  }
  const Affine inner = as_affine(if_unshared(input_of<Unary>(outer.tensor)));
  if (!inner.tensor || inner.offset == 0) return kKeep;
  const auto alpha = static_cast<float>(inner.scale / clamp->beta);
  const auto beta = static_cast<float>(inner.offset / clamp->beta);
  if (!std::isnormal(alpha) || !std::isnormal(beta)) return kKeep;
  name_after(b, outer.tensor);
  return b.add(Unary{UnaryKind::kHardSigmoid, alpha, beta}, inner.tensor);
}

struct Bounded {
  Value x;
  float low = -INFINITY, high = INFINITY;
};

Bounded as_bounded(Value value) {
  if (const Value x = operand_of(UnaryKind::kRelu, value)) return {x, 0};
  if (const Value x = operand_of(UnaryKind::kClamp, value)) {
    return {x, made_by<Unary>(value)->alpha, made_by<Unary>(value)->beta};
  }
  if (const auto [x, low] = with_number(BinaryKind::kMax, value); x) {
    return {x, static_cast<float>(low)};
  }
  const auto [x, high] = with_number(BinaryKind::kMin, value);
  return {x, -INFINITY, static_cast<float>(high)};
}

Replacement recognize_clamp(Value y, Builder& b) {
  Bounded bounds = as_bounded(y);
  if (!bounds.x || !(bounds.low <= bounds.high)) return kKeep;
  const Bounded inner = as_bounded(if_unshared(bounds.x));
  const bool merges =
      inner.x && inner.low <= inner.high && inner.low <= bounds.high && bounds.low <= inner.high;
  if (merges)
    bounds = {inner.x, std::max(bounds.low, inner.low), std::min(bounds.high, inner.high)};

  if (bounds.low == 0 && bounds.high == INFINITY) {
    return merges || !operand_of(UnaryKind::kRelu, y) ? b.add(Unary{UnaryKind::kRelu}, bounds.x)
                                                      : kKeep;
  }
  return merges ? b.add(Unary{UnaryKind::kClamp, bounds.low, bounds.high}, bounds.x) : kKeep;
}

}  // namespace

bool recognize_activations(Graph& graph) {
  return rewrite_nodes(graph, [](Node node, Builder& b) {
    if (!(node.as<Unary>() || node.as<Binary>()) || !fits_attribute(node.result().dtype())) {
      return Values();
    }
    for (const auto recognize : {recognize_clamp, recognize_hard_sigmoid, recognize_gated}) {
      if (const Replacement whole = recognize(node.result(), b)) return Values{whole};
    }
    return Values();
  });
}

}  // namespace pippin::passes
