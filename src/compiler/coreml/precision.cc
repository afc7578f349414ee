#include "compiler/coreml/precision.h"

#include <algorithm>
#include <cmath>

#include "compiler/coreml/integer_range.h"
#include "compiler/coreml/op_kinds.h"
#include "ir/builder.h"
#include "ir/ops/core.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/resample.h"
#include "ir/ops/solve.h"
#include "ir/ops/window.h"

namespace pippin::coreml {
namespace {

constexpr double kSmallestNormalHalf = 0x1p-14;
constexpr double kSmallestUsefulHalf = 0x1p-21;  // It still has three bits.
constexpr double kLargestExactHalf = 2048;       // Beyond it, fp16 skips whole numbers.
constexpr double kSurelyAMaskFill = 1e9;

constexpr std::string_view kOutOfRange = "a constant is outside the range of fp16";
constexpr std::string_view kCoordinates =
    "coordinates and indices need more precision than fp16 has";
constexpr std::string_view kElimination = "solving a linear system magnifies rounding errors";

bool is_float_value(Value value) { return is_float(value.dtype()); }
bool makes_floats(Node node) { return node.result_count() > 0 && is_float_value(node.result()); }
bool is_elementwise(Node node) { return is_any<Unary, Binary, Select, Cast>(node); }

// Whether the result has an ordinary size, whatever the input's.
bool is_bounded(Node node) {
  using enum UnaryKind;
  const Unary* unary = node.as<Unary>();
  if (unary && unary->kind == kClamp)
    return unary->alpha >= -Half::kMax && unary->beta <= Half::kMax;
  return is_any<Softmax, LayerNorm>(node) ||
         is_kind<Unary>(
             node, {kSign, kLog, kLog1p, kErf, kSin, kCos, kAtan, kTanh, kSigmoid, kHardSigmoid});
}

struct Extremes {
  double lowest = 0;
  double highest = 0;

  double magnitude() const { return std::max(-lowest, highest); }
};

// Of the finite elements, if some overflow fp16; otherwise zeros.
Extremes find_overflow(const Tensor& tensor) {
  Extremes extremes;
  if (!is_float(tensor.dtype()) || fits(tensor, DType::kF16)) return extremes;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.at(i);
    if (std::isfinite(value))
      extremes = {std::min(extremes.lowest, value), std::max(extremes.highest, value)};
  }
  return extremes;
}

class Planner {
 public:
  Planner(const Graph& graph, const CompileOptions& options)
      : graph_(graph),
        plan_(graph.nodes().size(), {.float_type = DType::kF16}),
        overflow_(graph.value_count()) {
    for (const Node node : graph.nodes()) {
      if (const auto* constant = node.as<Constant>())
        overflow_[node.result().id()] = find_overflow(constant->value);
      if (options.fp32_layers.contains(node.source().name)) keep(node);
      if (node.as<Solve>()) keep(node, kElimination);
    }
    find_masks();
    keep_extreme_values();
    keep_guarded_values();
    keep_positions();
    keep_coordinates();
    keep_moves_between_kept_nodes();
  }

  std::vector<NodePrecision> take() { return std::move(plan_); }

 private:
  void keep(Node node, std::string_view reason = {}) {
    NodePrecision& precision = plan_[node.id()];
    precision.float_type = DType::kF32;
    if (precision.reason.empty()) precision.reason = reason;
  }

  template <class Visit>
  void visit_backwards(const Visit& visit) const {
    for (size_t id = graph_.nodes().size(); id-- > 0;) visit(graph_.nodes()[id]);
  }

  // All that becomes of a value. The order is from the least that may be assumed to the most.
  enum class Use : uint8_t { kAnything, kScores, kAddedToScores };

  Use use_of_operand(Node node, int operand, Use result) const {
    if (node.as<Softmax>())
      return node.as<Softmax>()->kind == SoftmaxKind::kSoftmax ? Use::kScores : Use::kAnything;
    if (node.as<Attention>()) return operand == 3 ? Use::kAddedToScores : Use::kAnything;
    if (result == Use::kAnything) return result;
    if (is_kind<Binary>(node, {BinaryKind::kAdd, BinaryKind::kSub})) return Use::kAddedToScores;
    if (moves_elements(node) || is_any<Select, Cast>(node) ||
        is_kind<Binary>(node, {BinaryKind::kMin, BinaryKind::kMax})) {
      return result;
    }
    return Use::kAnything;
  }

  // A huge constant that only pushes a softmax's weights to zero does that just as well when it is
  // merely large.
  bool builds_mask(Node node, Use use) const {
    const bool scales = is_kind<Binary>(node, {BinaryKind::kMul});
    if (use == Use::kAnything ||
        (scales ? use != Use::kAddedToScores : use_of_operand(node, 0, use) == Use::kAnything))
      return false;
    if (is_any<Softmax, Attention, Reshape, Cast>(node) ||
        (moves_elements(node) && use == Use::kScores))
      return false;
    bool has_fill = false;
    for (const Value input : node.inputs()) {
      const Extremes& extremes = overflow_[input.id()];
      if (extremes.magnitude() == 0) continue;
      if (extremes.magnitude() < kSurelyAMaskFill && (scales || extremes.highest > Half::kMax))
        return false;
      has_fill = true;
    }
    return has_fill || !scales;
  }

  void find_masks() {
    std::vector<Use> uses(graph_.value_count(), Use::kAddedToScores);
    for (const NamedValue& output : graph_.outputs()) uses[output.value.id()] = Use::kAnything;
    visit_backwards([&](Node node) {
      const Use result = makes_floats(node) ? uses[node.result().id()] : Use::kAnything;
      plan_[node.id()].saturates = builds_mask(node, result);
      for (int i = 0; i < std::ssize(node.inputs()); ++i) {
        Use& use = uses[node.input(i).id()];
        use = std::min(use, use_of_operand(node, i, result));
      }
    });
  }

  // The size of a node's result, from those of its operands.
  static double estimate_size(Node node, const std::vector<double>& sizes) {
    if (is_bounded(node)) return 1;
    if (is_kind<Binary>(node, {BinaryKind::kMul})) return sizes[0] * sizes[1];
    if (is_kind<Binary>(node, {BinaryKind::kDiv})) return sizes[0] / sizes[1];
    if (is_kind<Unary>(node, {UnaryKind::kSqrt})) return std::sqrt(sizes[0]);
    if (is_kind<Unary>(node, {UnaryKind::kReciprocal})) return 1 / sizes[0];
    const double largest = std::ranges::max(sizes);
    return is_any<Conv, ConvTranspose, Linear>(node) ? std::max(largest, 1.0) : largest;
  }

  // What is made from a huge or a tiny constant stays in fp32 until it is ordinary again.
  void keep_extreme_values() {
    const auto is_extreme = [](double size) {
      return size > Half::kMax || size < kSmallestNormalHalf;
    };
    std::vector<double> size_of_value(graph_.value_count(), 1);
    for (const Node node : graph_.nodes()) {
      const bool scales = is_kind<Binary>(node, {BinaryKind::kMul, BinaryKind::kDiv});
      std::vector<double> sizes;
      for (const Value input : node.inputs()) {
        if (!is_float_value(input) || (node.as<Attention>() && sizes.size() == 3)) continue;
        const double overflow = overflow_[input.id()].magnitude();
        double size = overflow > 0 ? overflow : size_of_value[input.id()];
        const double factor = scales ? std::abs(uniform_value(input).value_or(0)) : 0;
        if (factor > 0 && std::isfinite(factor)) size = factor;
        const bool is_saturated =
            plan_[node.id()].saturates && size > Half::kMax && input.constant();
        sizes.push_back(is_saturated ? 1 : size);
      }
      if (!std::ranges::any_of(sizes, is_extreme)) continue;
      keep(node, kOutOfRange);
      const double size = estimate_size(node, sizes);
      if (makes_floats(node) && is_extreme(size)) size_of_value[node.result().id()] = size;
    }
  }

  // An epsilon that fp16 would round to zero must last until the division or logarithm it guards.
  void keep_guarded_values() {
    const auto is_tiny = [](double value) {
      return value != 0 && std::abs(value) < kSmallestUsefulHalf;
    };
    std::vector<bool> is_guarded(graph_.value_count());
    for (const Node node : graph_.nodes()) {
      bool adds_guard =
          is_kind<Unary>(node, {UnaryKind::kClamp}) && is_tiny(node.as<Unary>()->alpha);
      bool reads_guarded = false;
      for (const Value input : node.inputs()) {
        reads_guarded = reads_guarded || is_guarded[input.id()];
        adds_guard = adds_guard ||
                     (is_any<Binary, Select>(node) && is_tiny(uniform_value(input).value_or(0)));
      }
      if (!adds_guard && !reads_guarded) continue;
      keep(node, kOutOfRange);
      using enum UnaryKind;
      const bool passes_on = moves_elements(node) || node.as<Cast>() ||
                             is_kind<Unary>(node, {kSqrt, kRsqrt, kReciprocal}) ||
                             is_kind<Binary>(node, {BinaryKind::kPow});
      if (makes_floats(node)) is_guarded[node.result().id()] = adds_guard || passes_on;
    }
  }

  // Large whole numbers, and what is computed from them and constants alone.
  void keep_positions() {
    const std::vector<double> magnitudes = find_magnitudes(graph_);
    std::vector<bool> is_position(graph_.value_count());
    const auto has_position = [&](Value value) -> bool { return is_position[value.id()]; };
    const auto is_data = [&](Value value) {
      return is_float_value(value) && !value.constant() && !has_position(value);
    };
    for (const Node node : graph_.nodes()) {
      if (!makes_floats(node)) continue;
      const Iota* iota = node.as<Iota>();
      const bool starts = node.as<DimTensor>() ||
                          (iota && iota->count.upper_bound() > kLargestExactHalf) ||
                          (node.as<Cast>() && magnitudes[node.input(0).id()] > kLargestExactHalf);
      const bool is_outer_product = node.as<MatMul>() && node.input(0).dim(-1) == 1;
      const bool goes_on = (is_elementwise(node) || moves_elements(node) || is_outer_product) &&
                           std::ranges::any_of(node.inputs(), has_position) &&
                           !std::ranges::any_of(node.inputs(), is_data);
      if (!starts && !goes_on) continue;
      keep(node);
      is_position[node.result().id()] = !is_bounded(node);
    }
  }

  // The arithmetic that leads to a sampling grid, or to an integer.
  void keep_coordinates() {
    std::vector<bool> is_coordinate(graph_.value_count());
    visit_backwards([&](Node node) {
      if (node.as<GridSample>()) is_coordinate[node.input(1).id()] = true;
      if (node.as<Cast>() && is_integer(node.result().dtype()))
        is_coordinate[node.input(0).id()] = true;
      if (!makes_floats(node) || !is_coordinate[node.result().id()]) return;
      const bool goes_on = is_elementwise(node) || moves_elements(node);
      if (goes_on || is_any<MatMul, Iota, Resize>(node)) keep(node, kCoordinates);
      for (const Value input : node.inputs())
        is_coordinate[input.id()] = is_coordinate[input.id()] || goes_on;
    });
  }

  // A transpose or a slice on the way from one fp32 value to a node that needs it must not round.
  void keep_moves_between_kept_nodes() {
    const auto is_kept = [&](Node node) { return plan_[node.id()].float_type == DType::kF32; };
    std::vector<bool> is_wide(graph_.value_count());
    for (const Node node : graph_.nodes()) {
      if (!makes_floats(node)) continue;
      const bool moves_wide =
          moves_elements(node) && std::ranges::any_of(node.inputs(), [&](Value input) -> bool {
            return is_wide[input.id()];
          });
      is_wide[node.result().id()] = node.as<Input>() || is_kept(node) || moves_wide;
    }
    visit_backwards([&](Node node) {
      if (!is_kept(node)) return;
      for (const Value input : node.inputs()) {
        if (is_wide[input.id()] && moves_elements(input.producer())) keep(input.producer());
      }
    });
  }

  const Graph& graph_;
  std::vector<NodePrecision> plan_;
  std::vector<Extremes> overflow_;  // By value id.
};

}  // namespace

std::vector<NodePrecision> plan_precision(const Graph& graph, const CompileOptions& options) {
  if (options.precision == Precision::kFp32)
    return std::vector<NodePrecision>(graph.nodes().size());
  return Planner(graph, options).take();
}

}  // namespace pippin::coreml
