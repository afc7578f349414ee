// Squares, products, powers and long sums can leave the range of fp16 though their operands are
// well inside it. That matters where the model counts on the large value: it takes a root or a
// logarithm, divides, ranks, or hands the value out. All between the two stays in fp32.
//
// A sweep forwards finds how many weighted layers each value is from where it may have grown. A
// sweep backwards finds across how many a reader still counts on it. One is the most: the mel
// filters between a power spectrum and its logarithm.
#include <cmath>

#include "compiler/coreml/integer_range.h"
#include "compiler/coreml/precision/rules.h"
#include "ir/builder.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/quantize.h"
#include "ir/ops/recurrent.h"
#include "ir/ops/reduce.h"

namespace pippin::coreml::precision {
namespace {

constexpr std::string_view kMayOverflow =
    "squares, products and long sums can pass the range of fp16";

constexpr int kNeverGrown = 2;
constexpr int kNotCountedOn = -1;

std::optional<double> exponent_of(Node node) {
  using enum UnaryKind;
  if (is_kind<Unary>(node, {kSqrt})) return 0.5;
  if (is_kind<Unary>(node, {kRsqrt})) return -0.5;
  if (is_kind<Unary>(node, {kReciprocal})) return -1;
  if (is_kind<Binary>(node, {BinaryKind::kPow})) return uniform_value(node.input(1));
  const bool multiplies = node.as<MatMul>() || is_kind<Binary>(node, {BinaryKind::kMul});
  if (multiplies && before_layout(node.input(0)) == before_layout(node.input(1))) return 2;
  return std::nullopt;
}

bool is_root(Node node) { return std::abs(exponent_of(node).value_or(1)) < 1; }

bool is_product(Node node) {
  return is_kind<Binary>(node, {BinaryKind::kMul}) && float_data(node).size() == 2;
}

bool is_long_sum(Node node) {
  constexpr int64_t kLongestShortSum = 64;
  if (const auto* op = node.as<Cumulative>())
    return node.input(0).dim(op->axis).upper_bound() > kLongestShortSum;
  return is_kind<Reduce>(node, {ReduceKind::kSum}) &&
         permuted(node.input(0).shape(), node.as<Reduce>()->axes).element_count().upper_bound() >
             kLongestShortSum;
}

class LargeValues {
 public:
  LargeValues(Draft& draft, const ValueSet& exact)
      : draft_(draft),
        exact_(exact),
        magnitudes_(find_magnitudes(draft.graph)),
        modest_(draft.graph),
        divisors_(draft.graph),
        distance_(draft.graph.value_count(), kNeverGrown),
        reach_(draft.graph.value_count(), kNotCountedOn) {}

  void keep() {
    for (const Node node : draft_.graph.nodes()) {
      if (!makes_floats(node)) continue;
      classify(node);
      distance_[node.result().id()] = find_distance(node);
    }
    for (const NamedValue& output : draft_.graph.outputs()) reach_[output.value.id()] = 0;
    draft_.visit_backwards([&](Node node) { keep_if_counted_on(node); });
  }

 private:
  void classify(Node node) {
    const Values data = float_data(node);
    const bool keeps_size = only_moves(node) || node.as<Select>() ||
                            is_kind<Binary>(node, {BinaryKind::kAdd, BinaryKind::kSub}) ||
                            is_kind<Binary>(node, {BinaryKind::kMul});
    const bool is_flag = node.as<Cast>() && node.input(0).dtype() == DType::kBool;
    // A normalised value is of ordinary size, but not small enough to be multiplied by another.
    if ((is_bounded(node) && !node.as<LayerNorm>()) || is_flag ||
        (keeps_size && !data.empty() && modest_.has_all(data))) {
      modest_.add(node.result());
    }
    if (exponent_of(node).value_or(1) < 0 ||
        (keeps_size && !data.empty() && divisors_.has_all(data)))
      divisors_.add(node.result());
  }

  // Whether its weights are still the integers of a quantized layer, whose scale comes afterwards.
  bool sums_integers(Node node) const {
    constexpr double kSmallestIntegerScale = 0.25;
    if (!is_weighted(node) || is_any<Attention, Recurrent>(node)) return false;
    const Node weight = before_layout(node.input(1)).producer();
    if (!weight.as<Dequantize>()) return false;
    // Narrower codes need larger scales for weights of an ordinary size.
    const Tensor* codes = weight.input(0).constant();
    const int missing_bits = codes && codes->packed_bits() ? 8 - codes->packed_bits() : 0;
    return draft_.peak(weight.input(1)) >= kSmallestIntegerScale * (1 << missing_bits);
  }

  bool grows(Node node) const {
    constexpr double kLargeFactor = 1024;
    const Values data = float_data(node);
    if (node.as<Cast>()) return magnitudes_[node.input(0).id()] > kIndexSized;
    if (is_long_sum(node) || is_kind<Reduce>(node, {ReduceKind::kProd})) return true;
    if (data.empty() || modest_.has_any(data)) return false;
    if (exponent_of(node).value_or(1) > 1 || sums_integers(node)) return true;
    if (is_kind<Unary>(node, {UnaryKind::kExp, UnaryKind::kSinh, UnaryKind::kCosh})) return true;
    if (is_product(node)) return !exact_.has_any(data);
    return is_kind<Binary>(node, {BinaryKind::kMul}) &&
           is_weighted(before_layout(data[0]).producer()) &&
           std::max(draft_.peak(node.input(0)), draft_.peak(node.input(1))) >= kLargeFactor;
  }

  // Whether its result is ordinary again.
  bool settles(Node node) const {
    if (is_kind<Binary>(node, {BinaryKind::kDiv})) return !node.input(1).constant();
    return is_bounded(node) || is_any<Attention, Recurrent>(node) ||
           (is_product(node) && divisors_.has_any(node.inputs()));
  }

  int find_distance(Node node) const {
    if (settles(node)) return kNeverGrown;
    if (grows(node)) return 0;
    int nearest = kNeverGrown;
    for (const Value input : node.inputs()) nearest = std::min(nearest, distance_[input.id()]);
    // A root is a scale that something is about to be divided by.
    if (is_root(node) && nearest != kNeverGrown) return 0;
    return std::min(nearest + is_weighted(node), kNeverGrown);
  }

  // Across how many weighted layers the node counts on its operands, given that of its result.
  int find_reach(Node node, int of_result) const {
    using enum BinaryKind;
    if (is_root(node) || is_kind<Unary>(node, {UnaryKind::kLog, UnaryKind::kLog1p})) return 1;
    if (is_product(node) || is_any<Softmax, LayerNorm>(node)) return 0;
    if (!makes_floats(node)) return is_any<Quantize>(node) ? kNotCountedOn : 0;
    const bool scales_down = is_kind<Binary>(node, {kDiv}) ||
                             (is_kind<Binary>(node, {kMul}) &&
                              draft_.peak(node.input(0)) + draft_.peak(node.input(1)) < 1);
    if (settles(node)) return scales_down ? 0 : kNotCountedOn;
    if (scales_down || node.as<TopK>()) return std::max(of_result, 0);
    return is_weighted(node) ? std::max(of_result - 1, kNotCountedOn) : of_result;
  }

  void keep_if_counted_on(Node node) {
    const int of_result = makes_floats(node) ? reach_[node.result().id()] : kNotCountedOn;
    const bool makes_large = makes_floats(node) && distance_[node.result().id()] <= of_result;
    if (makes_large) draft_.keep(node, kMayOverflow);
    if (makes_large && exponent_of(node) == 2) keep_transform_of_input(node.input(0));

    const int reach = find_reach(node, of_result);
    for (const Value input : float_data(node)) {
      reach_[input.id()] = std::max(reach_[input.id()], reach);
      if (distance_[input.id()] <= reach) draft_.keep(node, kMayOverflow);
    }
  }

  // A spectrum has the size of the samples times their number, and samples may be 16-bit integers.
  void keep_transform_of_input(Value squared) {
    while (only_moves(squared.producer())) squared = squared.producer().input(0);
    const Node layer = squared.producer();
    if (is_weighted(layer) && exact_.has_all(float_data(layer))) draft_.keep(layer, kMayOverflow);
  }

  Draft& draft_;
  const ValueSet& exact_;
  std::vector<double> magnitudes_;
  ValueSet modest_;    // Such as a gate or a sine: it makes no product large.
  ValueSet divisors_;  // Reciprocals, which normalise what they multiply.
  // By value id, in weighted layers.
  std::vector<int> distance_;
  std::vector<int> reach_;
};

}  // namespace

void keep_large_values(Draft& draft, const ValueSet& exact) { LargeValues(draft, exact).keep(); }

}  // namespace pippin::coreml::precision
