#include "frontends/torch/aten/index_checks.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"
#include "ir/compose/arithmetic.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"
#include "ir/ops/layout.h"
#include "ir/ops/reduce.h"

namespace pippin::torch {
namespace {

using Bound = std::optional<Dim>;

// Whole numbers that no element lies outside.
struct Bounds {
  Bound low;
  Bound high;
};

// Arithmetic on bounds within this cannot overflow, whether they are Dims or i32 elements.
constexpr int64_t kLargest = INT32_MAX;

Bound whole(double number) {
  return std::abs(number) <= kLargest ? Bound(static_cast<int64_t>(number)) : std::nullopt;
}

Bound both(DimKind kind, const Bound& a, const Bound& b) {
  if (!a || !b) return std::nullopt;
  const Dim result = combine(kind, *a, *b);
  return result.is_static() ? whole(static_cast<double>(result.value())) : result;
}

Bound either(DimKind kind, const Bound& a, const Bound& b) {
  if (a && b) return both(kind, a, b);
  return a ? a : b;
}

Bounds joined(const Bounds& a, const Bounds& b) {
  return {both(DimKind::kMin, a.low, b.low), both(DimKind::kMax, a.high, b.high)};
}

Bounds bounds_of_constant(const Tensor& tensor) {
  const Tensor wide = tensor.cast(DType::kF64);
  if (wide.size() == 0) return {};
  const auto [low, high] = std::ranges::minmax(wide.data<double>());
  return {whole(std::floor(low)), whole(std::ceil(high))};
}

Bounds bounds_of_binary(BinaryKind kind, const Bounds& a, const Bounds& b, DType dtype) {
  using enum DimKind;
  if (kind == BinaryKind::kMin) return {both(kMin, a.low, b.low), either(kMin, a.high, b.high)};
  if (kind == BinaryKind::kMax) return {either(kMax, a.low, b.low), both(kMax, a.high, b.high)};
  if (dtype != DType::kI64 && dtype != DType::kI32) return {};  // The others round or wrap.

  const bool is_natural = a.low && a.low->lower_bound() >= 0;
  const bool by_positive = b.low && b.low->lower_bound() > 0;
  switch (kind) {
    case BinaryKind::kAdd: return {both(kAdd, a.low, b.low), both(kAdd, a.high, b.high)};
    case BinaryKind::kSub:
      return {both(kAdd, a.low, both(kMul, b.high, -1)), both(kAdd, a.high, both(kMul, b.low, -1))};
    case BinaryKind::kMul:
      if (!is_natural || !b.low || b.low->lower_bound() < 0) return {};
      return {0, both(kMul, a.high, b.high)};
    case BinaryKind::kDiv:
    case BinaryKind::kFloorDiv:
      return is_natural && by_positive ? Bounds{0, both(kFloorDiv, a.high, b.low)} : Bounds{};
    case BinaryKind::kRem:
      return is_natural && by_positive ? Bounds{0, both(kAdd, b.high, -1)} : Bounds{};
    case BinaryKind::kMod: return by_positive ? Bounds{0, both(kAdd, b.high, -1)} : Bounds{};
    default: return {};
  }
}

// Follows a value back through a limited number of nodes.
class BoundsFinder {
 public:
  Bounds find(Value x) {
    if (x.dtype() == DType::kBool) return {0, 1};
    if (--steps_left_ < 0) return {};
    if (const Tensor* constant = x.constant()) return bounds_of_constant(*constant);
    const Node node = x.producer();
    if (const auto* sizes = node.as<DimTensor>(); sizes && sizes->values.rank() == 1) {
      return {sizes->values[0], sizes->values[0]};
    }
    if (const auto* op = node.as<Iota>()) return {0, op->count - 1};
    if (const auto* op = node.as<ArgReduce>()) return {0, node.input(0).dim(op->axis) - 1};
    if (const auto* op = node.as<TopK>(); op && x.index() == 1) {
      return {0, node.input(0).dim(op->axis) - 1};
    }
    if (node.as<NonZero>()) {
      return {0, node.input(0).rank() == 1 ? Bound(node.input(0).dim(0) - 1) : std::nullopt};
    }
    if (const auto* op = node.as<Unary>()) return find_unary(*op, node.input(0));
    if (const auto* op = node.as<Binary>()) {
      const Bounds left = find(node.input(0));
      return bounds_of_binary(op->kind, left, find(node.input(1)), x.dtype());
    }
    if (node.as<Select>()) return find_all(std::span(node.inputs()).subspan(1));
    if (node.as<Concat>()) return find_all(node.inputs());
    const bool keeps_elements = node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() ||
                                node.as<Broadcast>() || node.as<Gather>() ||
                                node.as<GatherElements>() || node.as<GatherNd>() ||
                                (node.as<Cast>() && x.dtype() == DType::kI64);
    return keeps_elements ? find(node.input(0)) : Bounds{};
  }

 private:
  Bounds find_all(std::span<const Value> values) {
    Bounds all = find(values[0]);
    for (const Value x : values.subspan(1)) all = joined(all, find(x));
    return all;
  }

  Bounds find_unary(const Unary& op, Value x) {
    switch (op.kind) {
      case UnaryKind::kClamp: return {whole(std::floor(op.alpha)), whole(std::ceil(op.beta))};
      case UnaryKind::kFloor:
      case UnaryKind::kCeil:
      case UnaryKind::kRound:
      case UnaryKind::kTrunc: return find(x);
      default: return {};
    }
  }

  int steps_left_ = 64;
};

Bounds find_bounds(Value indices) {
  try {
    return BoundsFinder().find(indices);
  } catch (const Error&) {  // A bound that no Dim can express.
    return {};
  }
}

}  // namespace

Value checked_indices(Builder& b, Value indices, const Dim& extent, Negatives negatives) {
  if (indices.shape().element_count() == 0) return indices;
  const Dim lowest = negatives == Negatives::kRefused ? Dim(0) : 0 - extent;
  const auto [low, high] = find_bounds(indices);
  if (low && high && provably_at_most(lowest, *low) && provably_less(*high, extent)) return indices;

  const Term wide{b, b.cast(indices, DType::kI64)};
  std::string message = "an index is out of range";
  if (extent.is_static()) message += format_text(": it must be from {} to {}", lowest, extent - 1);
  if (negatives == Negatives::kRefused)
    message += ", and a negative one does not count from the end";
  b.add_results(Assert{message}, {(wide >= b.dim(lowest)) & (wide < b.dim(extent))});
  return indices;
}

}  // namespace pippin::torch
