#include "compiler/coreml/float_casts.h"

#include <algorithm>
#include <cmath>

#include "compiler/coreml/integer_range.h"
#include "compiler/coreml/op_kinds.h"
#include "ir/builder.h"
#include "ir/ops/norm.h"

namespace pippin::coreml {
namespace {

constexpr double kUnbounded = INFINITY;

double bound_of_unary(const Unary& op, double x) {
  constexpr double kLargestLogarithm = 104;  // Of a positive f32.
  using enum UnaryKind;
  switch (op.kind) {
    case kAbs:
    case kNeg:
    case kRelu:
    case kTrunc: return x;
    case kFloor:
    case kCeil:
    case kRound: return std::ceil(x);
    case kSqrt: return std::sqrt(x);
    case kLog:
    case kLog1p: return kLargestLogarithm;
    case kSign:
    case kErf:
    case kSin:
    case kCos:
    case kTanh:
    case kSigmoid:
    case kHardSigmoid: return 1;
    case kClamp:
      return std::max(std::abs(std::min<double>(std::max<double>(-x, op.alpha), op.beta)),
                      std::abs(std::min<double>(std::max<double>(x, op.alpha), op.beta)));
    default: return kUnbounded;
  }
}

// Of the finite elements of a float result. `bounds` is by value id.
double bound_of(Node node, const std::vector<double>& bounds) {
  using enum BinaryKind;
  const auto operand = [&](int index) { return bounds[node.input(index).id()]; };
  if (node.result().constant()) return std::abs(uniform_value(node.result()).value_or(kUnbounded));
  if (const Unary* op = node.as<Unary>()) return bound_of_unary(*op, operand(0));
  if (is_kind<Softmax>(node, {SoftmaxKind::kSoftmax})) return 1;
  if (is_kind<Binary>(node, {kAdd, kSub})) return operand(0) + operand(1);
  if (is_kind<Binary>(node, {kMul})) return operand(0) * operand(1);
  if (is_kind<Binary>(node, {kDiv}) && uniform_value(node.input(1))) return operand(0) / operand(1);
  if (!moves_elements(node) && !is_any<Cast, Select>(node) &&
      !is_kind<Binary>(node, {kMin, kMax})) {
    return kUnbounded;
  }
  double largest = 0;
  for (int i = 0; i < std::ssize(node.inputs()); ++i) {
    if (!is_index_operand(node, i)) largest = std::max(largest, operand(i));
  }
  return largest;
}

bool casts_float_to_integer(Node node) {
  return node.as<Cast>() && is_float(node.input(0).dtype()) &&
         (node.result().dtype() == DType::kI64 || node.result().dtype() == DType::kI32);
}

}  // namespace

std::vector<bool> find_unbounded_casts(const Graph& graph) {
  std::vector<bool> unbounded(graph.nodes().size());
  if (std::ranges::none_of(graph.nodes(), casts_float_to_integer)) return unbounded;

  std::vector<double> bounds =
      find_magnitudes(graph, INT32_MAX, OpenCasts(graph.nodes().size(), true));
  for (const Node node : graph.nodes()) {
    for (const Value result : node.results()) {
      if (!is_float(result.dtype())) continue;
      // In this order, a NaN from zero times infinity gives the type's own bound.
      bounds[result.id()] = std::min(highest_value(result.dtype()), bound_of(node, bounds));
    }
    unbounded[node.id()] = casts_float_to_integer(node) && bounds[node.input(0).id()] > kIndexSized;
  }

  const std::vector<bool> is_index = find_index_arithmetic(graph);
  const std::vector<bool> grows = find_safe_limit(graph, unbounded).applies_to;
  for (const Node node : graph.nodes()) {
    if (!unbounded[node.id()] || grows[node.id()]) continue;
    unbounded[node.id()] = node.result().dtype() == DType::kI64 && !is_index[node.result().id()];
  }
  return unbounded;
}

}  // namespace pippin::coreml
