// ONNX Runtime and PyTorch compute an operator on half floats in f32, and round only its result.
// So do Pippin's kernels, but an importer may spell one operator as several ops, whose
// intermediate values could overflow or lose their digits.
#include <algorithm>
#include <set>

#include "frontends/onnx/node.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/index.h"
#include "ir/ops/layout.h"

namespace pippin::onnx {
namespace {

bool is_half(Value value) {
  return value && (value.dtype() == DType::kF16 || value.dtype() == DType::kBF16);
}

template <OpStruct... T>
bool is_any(Node node) {
  return (node.as<T>() || ...);
}

// Whether each element of the result is an element of an operand.
bool picks_elements(Node node) {
  if (const Binary* op = node.as<Binary>()) {
    return op->kind == BinaryKind::kMin || op->kind == BinaryKind::kMax;
  }
  if (const ScatterElements* op = node.as<ScatterElements>()) {
    return op->mode == ScatterMode::kReplace;
  }
  return is_any<Constant, Reshape, Transpose, Broadcast, Concat, Slice, SliceUpdate, Pad, Gather,
                GatherElements, GatherNd, Select>(node);
}

// Whether one of these nodes computes with what another has rounded to a half float.
bool rounds_between_steps(std::span<const Node> nodes) {
  std::set<int> rounded;
  for (const Node node : nodes) {
    const bool reads_rounded =
        std::ranges::any_of(node.inputs(), [&](Value v) { return rounded.contains(v.id()); });
    const bool computes = !picks_elements(node);
    if (computes && reads_rounded) return true;
    for (const Value result : node.results()) {
      if (is_half(result) && (computes || reads_rounded)) rounded.insert(result.id());
    }
  }
  return false;
}

// Steps on small constants are folded at once, and leave only their results.
bool folds_several_steps(std::span<const Node> nodes) {
  const auto is_half_constant = [](Node node) {
    return node.as<Constant>() && is_half(node.result());
  };
  return std::ranges::all_of(nodes, [](Node node) { return node.as<Constant>() != nullptr; }) &&
         std::ranges::count_if(nodes, is_half_constant) > 1;
}

}  // namespace

void import_rounding_once(Importer importer, OnnxNode& n, Builder& b) {
  const size_t first = b.graph().nodes().size();
  importer(n, b);
  const auto holds_halves = [](const Datum& datum) { return is_half(datum.tensor); };
  if (n.keeps_roundings_ || std::ranges::none_of(n.inputs_, holds_halves)) return;
  const auto added = std::span(b.graph().nodes()).subspan(first);
  if (!rounds_between_steps(added) && !folds_several_steps(added)) return;

  const std::vector<std::optional<Datum>> narrow = n.outputs_;
  for (Datum& input : n.inputs_) {
    if (holds_halves(input)) input = {b.cast(input.tensor, DType::kF32)};
  }
  importer(n, b);
  for (size_t i = 0; i < narrow.size(); ++i) {
    if (!narrow[i] || !narrow[i]->tensor) {
      n.outputs_[i] = narrow[i];
    } else {
      n.outputs_[i]->tensor = b.cast(n.outputs_[i]->tensor, narrow[i]->tensor.dtype());
    }
  }
}

}  // namespace pippin::onnx
