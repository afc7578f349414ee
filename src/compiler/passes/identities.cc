#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "ir/ops/layout.h"
#include "ir/ops/reduce.h"
#include "ir/ops/resample.h"
#include "ir/rewrite.h"

namespace pippin::passes {
namespace {

// The right operand that leaves the left as it is.
std::optional<double> neutral_operand(BinaryKind kind, DType dtype) {
  using enum BinaryKind;
  switch (kind) {
    case kAdd:
    case kSub:
    case kOr:
    case kXor:
    case kShiftLeft:
    case kShiftRight: return 0;
    case kMul:
    case kDiv:
    case kPow: return 1;
    case kAnd: return dtype == DType::kBool ? std::optional(1.0) : std::nullopt;
    case kMin: return INFINITY;
    case kMax: return -INFINITY;
    default: return std::nullopt;
  }
}

// The shape that `value` had before any broadcast.
Shape unbroadcast_shape(Value value) {
  const Value x = input_of<Broadcast>(value);
  return x && broadcasts_to(x.shape(), value.shape()) ? x.shape() : value.shape();
}

// Element-wise ops broadcast by themselves, so one is needed only to give the result its shape.
Replacement drop_operand_broadcasts(Node node, Builder& b) {
  const Shape& shape = node.result().shape();
  Values operands = node.inputs();
  for (const Value operand : operands) {
    if (!broadcasts_to(operand.shape(), shape)) return kKeep;
  }
  for (Value& operand : operands) {
    Shape covered = unbroadcast_shape(operand);
    if (covered == operand.shape()) continue;
    for (const Value& other : operands) {
      if (&other != &operand) covered = broadcast_shapes(covered, other.shape());
    }
    if (covered == shape) operand = input_of<Broadcast>(operand);
  }
  return operands == node.inputs() ? kKeep : b.add(node.op(), operands);
}

Replacement simplify(const Unary& op, Node node, Builder& b) {
  const Value x = node.input(0);
  switch (op.kind) {
    case UnaryKind::kNeg:
    case UnaryKind::kNot: return operand_of(op.kind, x);
    case UnaryKind::kAbs:
    case UnaryKind::kRelu: return operand_of(op.kind, x) ? x : kKeep;
    case UnaryKind::kReciprocal: {
      const Value square = operand_of(UnaryKind::kSqrt, if_unshared(x));
      return square ? b.add(Unary{UnaryKind::kRsqrt}, square) : kKeep;
    }
    default: return kKeep;
  }
}

Replacement simplify(const Binary& op, Node node, Builder& b) {
  if (const auto [x, number] = with_number(op.kind, node.result()); x) {
    if (number == neutral_operand(op.kind, x.dtype())) return x;
    if (op.kind == BinaryKind::kPow && number == 2) return b.add(Binary{BinaryKind::kMul}, x, x);
  }
  if (op.kind == BinaryKind::kDiv && node.input(1).type() == node.result().type()) {
    const Value square = operand_of(UnaryKind::kSqrt, if_unshared(node.input(1)));
    if (square && uniform_value(node.input(0)) == 1) return b.add(Unary{UnaryKind::kRsqrt}, square);
  }
  return drop_operand_broadcasts(node, b);
}

Replacement simplify(const Select&, Node node, Builder& b) {
  const auto [condition, if_true, if_false] = node.inputs<3>();
  if (const auto holds = uniform_value(condition)) {
    const Value chosen = *holds != 0 ? if_true : if_false;
    if (chosen.type() == node.result().type()) return chosen;
  }
  return drop_operand_broadcasts(node, b);
}

// Whether `to` holds every value of `from` exactly.
bool is_lossless(DType from, DType to) {
  if (from == DType::kBool) return true;
  if (is_float(from)) return is_float(to) && size_of(to) > size_of(from);
  if (is_float(to)) return false;  // Casting on from a float saturates, where an integer wraps.
  return size_of(to) > size_of(from) && (is_unsigned(from) || !is_unsigned(to));
}

Replacement simplify(const Cast& op, Node node, Builder& b) {
  const Value x = node.input(0);
  if (x.dtype() == op.to) return x;
  const Value original = input_of<Cast>(x);
  return original && is_lossless(original.dtype(), x.dtype()) ? b.cast(original, op.to) : kKeep;
}

Replacement simplify(const Broadcast& op, Node node, Builder& b) {
  const Value x = node.input(0);
  if (!broadcasts_to(x.shape(), op.shape)) return kKeep;
  if (op.shape.from(op.shape.rank() - x.rank()) == x.shape() &&
      op.shape.element_count() == x.shape().element_count()) {
    return b.reshape(x, op.shape);
  }
  return unbroadcast_shape(x) != x.shape() ? b.add(op, input_of<Broadcast>(x)) : kKeep;
}

Replacement simplify(const Concat& op, Node node, Builder& b) {
  Values parts = node.inputs();
  std::erase_if(parts, [&](Value part) { return part.dim(op.axis) == 0; });
  if (parts.empty()) return kKeep;
  const Shape& shape = node.result().shape();
  for (const Value part : parts) {
    if (part.shape().without(op.axis) != shape.without(op.axis)) return kKeep;
  }
  if (parts.size() == 1) return parts[0];
  return parts.size() < node.inputs().size() ? b.add(op, parts) : kKeep;
}

Replacement simplify(const Slice& op, Node node, Builder& b) {
  const Value x = node.input(0);
  const bool is_dense = op.steps == Ints(x.rank(), 1);
  if (is_dense && op.sizes == x.shape() && op.starts == Shape(x.rank(), 0)) return x;

  const Slice* inner = made_by<Slice>(if_unshared(x));
  if (!inner || !is_dense) return kKeep;
  Slice merged{inner->starts, op.sizes, inner->steps};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (op.starts[axis] == 0) continue;
    if (inner->steps[axis] != 1) return kKeep;
    merged.starts[axis] = merged.starts[axis] + op.starts[axis];
  }
  return b.add(merged, input_of<Slice>(x));
}

Replacement simplify(const Pad&, Node node, Builder&) {
  return node.input(0).type() == node.result().type() ? node.input(0) : kKeep;
}

Replacement simplify(const Resize& op, Node node, Builder&) {
  const bool unscaled = op.scales == Floats(op.scales.size(), 1);
  return unscaled && node.input(0).type() == node.result().type() ? node.input(0) : kKeep;
}

Replacement simplify(const Reduce& op, Node node, Builder& b) {
  const Value x = node.input(0);
  const bool combines =
      std::any_of(op.axes.begin(), op.axes.end(), [&](int axis) { return x.dim(axis) != 1; });
  return combines ? kKeep : b.reshape(x, node.result().shape());
}

template <OpStruct... T>
Values simplify_any(Node node, Builder& b) {
  Replacement simpler;
  ((node.as<T>() ? void(simpler = simplify(*node.as<T>(), node, b)) : void()), ...);
  return simpler ? Values{simpler} : Values();
}

}  // namespace

bool remove_identities(Graph& graph) {
  return rewrite_nodes(
      graph,
      simplify_any<Unary, Binary, Select, Cast, Broadcast, Concat, Slice, Pad, Resize, Reduce>);
}

}  // namespace pippin::passes
