#include "compiler/coreml/class_scores.h"

#include <algorithm>
#include <cmath>

#include "compiler/coreml/op_kinds.h"
#include "ir/ops/control.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"
#include "ir/ops/window.h"

namespace pippin::coreml {
namespace {

// Rounded weights such as three of 0.3334 still make a mean.
constexpr double kSlack = 1e-3;

// In this order, the origin of a mixture is the last among those of its parts.
enum class Origin : uint8_t { kConstant, kSoftmax, kSigmoid, kLogarithm, kOther };

// What is known of a value: the range of its elements, and what it was made from.
struct Facts {
  double low = -INFINITY;
  double high = INFINITY;
  Origin origin = Origin::kOther;

  bool is_share() const { return origin <= Origin::kSigmoid && low >= -kSlack; }
};

constexpr Facts kFromSoftmax = {0, 1, Origin::kSoftmax};
constexpr Facts kFromSigmoid = {0, 1, Origin::kSigmoid};
constexpr Facts kFromLogarithm = {-INFINITY, 0, Origin::kLogarithm};

// Arithmetic on logarithms, such as a mean or a temperature, leaves them in need of a softmax.
Origin computed_from(Origin a, Origin b) {
  const Origin mixed = std::max(a, b);
  return mixed == Origin::kLogarithm ? Origin::kOther : mixed;
}

Facts either(const Facts& a, const Facts& b) {
  const bool agree = a.origin == b.origin;
  return {std::min(a.low, b.low), std::max(a.high, b.high),
          agree ? a.origin : computed_from(a.origin, b.origin)};
}

Facts sum(const Facts& a, const Facts& b) {
  return {a.low + b.low, a.high + b.high, computed_from(a.origin, b.origin)};
}

Facts negated(const Facts& a) { return {-a.high, -a.low, computed_from(a.origin, a.origin)}; }

Facts product(const Facts& a, const Facts& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high, computed_from(a.origin, b.origin)};
}

Facts total(const Facts& each, const Dim& count) {
  return product(each, {1, static_cast<double>(count.upper_bound()), Origin::kConstant});
}

// The sum that `value` is, under any change of shape or added epsilon.
Node find_sum(Value value) {
  for (;; value = value.producer().input(0)) {
    const Node node = value.producer();
    if (is_kind<Reduce>(node, {ReduceKind::kSum})) return node;
    const bool guards =
        is_kind<Unary>(node, {UnaryKind::kClamp}) ||
        (is_kind<Binary>(node, {BinaryKind::kAdd, BinaryKind::kMax}) && node.input(1).constant());
    if (!guards && !is_any<Reshape, Broadcast, Cast>(node)) return {};
  }
}

class Analysis {
 public:
  explicit Analysis(const Graph& graph) : facts_(graph.value_count()) {
    for (const Node node : graph.nodes()) {
      for (const Value result : node.results()) {
        if (!result.constant()) facts_[result.id()] = of_result(result);
      }
    }
  }

  // A constant is read only here, so that a model's weights are not.
  Facts of(Value value) const {
    const Tensor* tensor = value.constant();
    if (!tensor) return facts_[value.id()];
    Facts facts{INFINITY, -INFINITY, Origin::kConstant};
    for (int64_t i = 0; i < tensor->size(); ++i)
      facts = either(facts, {tensor->at(i), tensor->at(i), Origin::kConstant});
    return facts;
  }

 private:
  Facts of_unary(const Unary& op, Value operand) const {
    using enum UnaryKind;
    const Facts x = of(operand);
    switch (op.kind) {
      case kSigmoid:
      case kHardSigmoid: return kFromSigmoid;
      case kNeg: return negated(x);
      case kLog: return x.is_share() && x.high <= 1 + kSlack ? kFromLogarithm : Facts{};
      case kExp:
        return {std::exp(x.low), std::exp(x.high),
                x.origin == Origin::kLogarithm ? Origin::kSoftmax : Origin::kOther};
      case kSqrt: return {0, std::sqrt(std::max(x.high, 0.0)), computed_from(x.origin, x.origin)};
      case kRelu: return {std::max(x.low, 0.0), std::max(x.high, 0.0), x.origin};
      case kSoftplus: return {0};
      case kReciprocal: return quotient({1, 1, Origin::kConstant}, x);
      case kClamp:
        if (!x.is_share() && op.alpha >= 0 && op.beta <= 1) return kFromSigmoid;
        return {std::min<double>(std::max<double>(x.low, op.alpha), op.beta),
                std::min<double>(std::max<double>(x.high, op.alpha), op.beta), x.origin};
      default: return {};
    }
  }

  static Facts quotient(const Facts& a, const Facts& b) {
    if (b.low < 0) return {};
    const Facts result = product(a, {1 / b.high, 1 / b.low, b.origin});
    // A sigmoid that is spelt out: 1 / (1 + exp(-x)).
    const bool squashes = a.origin == Origin::kConstant && result.low >= 0 && result.high <= 1;
    return squashes ? kFromSigmoid : result;
  }

  Facts of_binary(BinaryKind kind, Value left, Value right) const {
    using enum BinaryKind;
    const Facts a = of(left), b = of(right);
    switch (kind) {
      case kAdd: return sum(a, b);
      case kSub: return sum(a, negated(b));
      case kMul: return product(a, b);
      case kDiv: {
        const Node divisor = find_sum(right);
        return divisor && divisor.input(0) == left && a.low >= 0 ? kFromSoftmax : quotient(a, b);
      }
      case kMin: return {std::min(a.low, b.low), std::min(a.high, b.high), either(a, b).origin};
      case kMax: return {std::max(a.low, b.low), std::max(a.high, b.high), either(a, b).origin};
      case kPow:
        if (!a.is_share() || a.high > 1 || b.origin != Origin::kConstant || b.low <= 0) return {};
        return {0, 1, a.origin};
      default: return {};
    }
  }

  Facts of_reduction(const Reduce& op, Value operand) const {
    const Facts x = of(operand);
    const Dim count = permuted(operand.shape(), op.axes).element_count();
    if (count == 1) return x;
    if (op.kind == ReduceKind::kSum) return total(x, count);
    if (op.kind == ReduceKind::kProd)
      return x.is_share() && x.high <= 1 ? Facts{0, 1, x.origin} : Facts{};
    return {x.low, x.high, computed_from(x.origin, x.origin)};
  }

  // A table that merges classes, or weighs the members of an ensemble.
  Facts of_matrix_product(Node node) const {
    const Value x = node.input(0), weight = node.input(1);
    const Value data = x.constant() ? weight : x;
    if (data.constant() || of(data).origin != Origin::kSoftmax ||
        !(x.constant() || weight.constant()))
      return {};
    const Facts result = total(product(of(x), of(weight)), x.dim(-1));
    return node.as<Linear>() ? sum(result, of(node.input(2))) : result;
  }

  // Of the operands that hold elements of the result.
  Facts of_moved(Node node) const {
    const auto holds_data = [&](int i) {
      return !is_index_operand(node, i) && !(i == 0 && node.as<Select>());
    };
    std::optional<Facts> facts;
    for (int i = 0; i < std::ssize(node.inputs()); ++i) {
      if (!holds_data(i)) continue;
      // An embedding table is no source of probabilities, and is long to read.
      if (is_index_operand(node, 1) && node.input(i).constant()) return {};
      facts = facts ? either(*facts, of(node.input(i))) : of(node.input(i));
    }
    return facts.value_or(Facts{});
  }

  Facts of_result(Value result) const {
    const Node node = result.producer();
    if (const auto* op = node.as<If>()) {
      const auto of_branch = [&](const Graph& branch) {
        return Analysis(branch).of(branch.outputs()[result.index()].value);
      };
      return either(of_branch(*op->then_region), of_branch(*op->else_region));
    }
    if (const auto* op = node.as<Softmax>())
      return op->kind == SoftmaxKind::kSoftmax ? kFromSoftmax : kFromLogarithm;
    if (const auto* op = node.as<Unary>()) return of_unary(*op, node.input(0));
    if (const auto* op = node.as<Binary>())
      return of_binary(op->kind, node.input(0), node.input(1));
    if (const auto* op = node.as<Reduce>()) return of_reduction(*op, node.input(0));
    if (is_any<MatMul, Linear>(node)) return of_matrix_product(node);
    if (moves_elements(node) || node.as<Select>()) return of_moved(node);
    if (node.inputs().empty() || node.input(0).constant()) return {};
    const Facts x = of(node.input(0));
    if (is_kind<Pool>(node, {PoolKind::kMax, PoolKind::kAverage}))
      return {x.low, x.high, computed_from(x.origin, x.origin)};
    const bool keeps_values =
        is_any<Cast, Quantize, Dequantize>(node) || (node.as<TopK>() && result.index() == 0);
    return keeps_values ? x : Facts{};
  }

  std::vector<Facts> facts_;
};

ClassScores describe(const Facts& facts) {
  using enum ClassScores::Kind;
  if (facts.origin == Origin::kLogarithm) return {kLogarithms};
  if (!facts.is_share() || facts.origin == Origin::kConstant) return {kLogits};
  if (facts.high <= 1 + kSlack) return {kProbabilities};
  if (facts.origin == Origin::kSoftmax || !std::isfinite(facts.high)) return {kShares};
  return {kProbabilities, facts.high};
}

}  // namespace

std::vector<ClassScores> describe_scores(const Graph& graph) {
  const Analysis analysis(graph);
  std::vector<ClassScores> scores;
  for (const NamedValue& output : graph.outputs())
    scores.push_back(describe(analysis.of(output.value)));
  return scores;
}

}  // namespace pippin::coreml
