// A huge constant that only pushes a softmax's weights to zero does that just as well when it is
// merely large, so the layers around it can stay in fp16.
#include <cmath>

#include "compiler/coreml/precision/rules.h"
#include "ir/ops/core.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"

namespace pippin::coreml::precision {
namespace {

constexpr double kSurelyAMaskFill = 1e9;

// All that becomes of a value. The order is from the least that may be assumed to the most.
enum class Use : uint8_t { kAnything, kScores, kAddedToScores };

bool adds(Node node) { return is_kind<Binary>(node, {BinaryKind::kAdd, BinaryKind::kSub}); }

Use use_of_operand(Node node, int operand, Use result) {
  if (node.as<Softmax>())
    return node.as<Softmax>()->kind == SoftmaxKind::kSoftmax ? Use::kScores : Use::kAnything;
  if (node.as<Attention>()) return operand == 3 ? Use::kAddedToScores : Use::kAnything;
  if (result == Use::kAnything) return result;
  if (adds(node)) return Use::kAddedToScores;
  if (moves_elements(node) || is_any<Select, Cast>(node) ||
      is_kind<Binary>(node, {BinaryKind::kMin, BinaryKind::kMax})) {
    return result;
  }
  return Use::kAnything;
}

bool overflows_upwards(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.at(i) > Half::kMax && std::isfinite(tensor.at(i))) return true;
  }
  return false;
}

bool builds_mask(const Draft& draft, Node node, Use use) {
  const bool scales = is_kind<Binary>(node, {BinaryKind::kMul});
  if (use == Use::kAnything ||
      (scales ? use != Use::kAddedToScores : use_of_operand(node, 0, use) == Use::kAnything))
    return false;
  if (is_any<Softmax, Attention, Reshape, Cast>(node) ||
      (moves_elements(node) && use == Use::kScores))
    return false;
  bool has_fill = false;
  for (const Value input : node.inputs()) {
    const double peak = draft.peak(input);
    if (peak <= Half::kMax) continue;
    if (peak < kSurelyAMaskFill && (scales || overflows_upwards(*input.constant()))) return false;
    has_fill = true;
  }
  return has_fill || !scales;
}

}  // namespace

void find_masks(Draft& draft) {
  std::vector<Use> uses(draft.graph.value_count(), Use::kAddedToScores);
  for (const NamedValue& output : draft.graph.outputs()) uses[output.value.id()] = Use::kAnything;
  draft.visit_backwards([&](Node node) {
    const Use result = makes_floats(node) ? uses[node.result().id()] : Use::kAnything;
    draft.nodes[node.id()].saturates = builds_mask(draft, node, result);
    for (int i = 0; i < std::ssize(node.inputs()); ++i) {
      Use& use = uses[node.input(i).id()];
      use = std::min(use, use_of_operand(node, i, result));
    }
  });
}

// A third fill takes a sum beyond fp16. A float input that is added in may hold one.
void keep_piled_masks(Draft& draft) {
  constexpr int kMostFills = static_cast<int>(Half::kMax / kHalfMaskFill);
  std::vector<int> fills(draft.graph.value_count());
  for (const Node node : draft.graph.nodes()) {
    if (!makes_floats(node) || node.as<Attention>()) continue;  // That one bounds its own mask.
    const bool saturates = draft.nodes[node.id()].saturates;
    if (!saturates && !only_moves(node) && !is_any<Input, Softmax>(node)) continue;
    int count = node.as<Input>() ? 1 : 0;
    for (const Value input : node.inputs()) {
      const int own = draft.peak(input) > Half::kMax ? 1 : fills[input.id()];
      count = adds(node) ? count + own : std::max(count, own);
    }
    if (count > kMostFills) draft.keep(node, "more than two masks add up to more than fp16 holds");
    if (!node.as<Softmax>()) fills[node.result().id()] = std::min(count, kMostFills + 1);
  }
}

}  // namespace pippin::coreml::precision
