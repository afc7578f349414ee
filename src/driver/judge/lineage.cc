#include "driver/judge/lineage.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "compiler/coreml/precision/rules.h"
#include "ir/ops/core.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"

namespace pippin {
namespace {

using coreml::is_any;
using coreml::is_kind;

// Its producer, and every node that leads to that.
std::vector<Node> ancestry(Value value) {
  std::vector<Node> nodes = {value.producer()};
  std::unordered_set<int> seen;
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (const Value input : nodes[next].inputs()) {
      if (seen.insert(input.producer().id()).second) nodes.push_back(input.producer());
    }
  }
  return nodes;
}

bool is_cast_from_integers(Value value) {
  while (is_any<Cast, Reshape, Transpose>(value.producer()) && is_float(value.dtype()))
    value = value.producer().input(0);
  return !is_float(value.dtype());
}

// The axis of the node's first operand that becomes this axis of its result, whole and in order.
std::optional<int> axis_before(Node node, int axis) {
  if (node.inputs().empty()) return std::nullopt;
  const Shape& from = node.input(0).shape();
  const Shape& to = node.result(0).shape();
  if (node.as<Cast>() || node.as<Concat>()) return axis;
  if (const Transpose* op = node.as<Transpose>()) return op->perm[axis];
  if (const Slice* op = node.as<Slice>(); op && op->steps[axis] == 1 && from[axis] == to[axis])
    return axis;
  if (const GatherElements* op = node.as<GatherElements>();
      op && op->axis != axis && from[axis] == to[axis]) {
    return axis;
  }
  if (const Gather* op = node.as<Gather>()) {
    const int shifted = axis - to.rank() + from.rank();
    if (axis < op->axis) return axis;
    if (shifted > op->axis) return shifted;
  }
  for (int earlier = 0; node.as<Reshape>() && earlier < from.rank(); ++earlier) {
    if (from[earlier] == to[axis] &&
        from.from(earlier).element_count() == to.from(axis).element_count()) {
      return earlier;
    }
  }
  return std::nullopt;
}

}  // namespace

Values choices_of(Node node) {
  using enum UnaryKind;
  if (coreml::precision::float_data(node).empty() || !node.op().regions().empty()) return {};
  if (is_kind<Unary>(node, {kFloor, kCeil, kRound, kTrunc, kSign})) return node.results();
  Values choices = node.results();
  std::erase_if(choices, [](Value result) { return is_float(result.dtype()); });
  return choices;
}

std::vector<Node> decisions_behind(Value value) {
  std::vector<Node> nodes = ancestry(value);
  std::erase_if(nodes, [](Node node) { return choices_of(node).empty(); });
  return nodes;
}

Node decision_giving(Value value) {
  using enum BinaryKind;
  while (is_any<Cast, Reshape>(value.producer()) && choices_of(value.producer()).empty())
    value = value.producer().input(0);
  const Node node = value.producer();
  const bool is_known = is_any<ArgReduce, TopK>(node) ||
                        is_kind<Binary>(node, {kLess, kLessEqual, kGreater, kGreaterEqual});
  return is_known && std::ranges::count(choices_of(node), value) > 0 ? node : Node();
}

bool holds_levels(Value value) {
  if (!is_integer(value.dtype()) || size_of(value.dtype()) > 2) return false;
  while (!is_float(value.dtype())) {
    const Node node = value.producer();
    const bool clamps = is_kind<Binary>(node, {BinaryKind::kMin, BinaryKind::kMax});
    if (!clamps && !is_any<Cast, Quantize, Reshape, Transpose, Slice, Concat>(node)) return false;
    value = node.input(0);
  }
  return !is_cast_from_integers(value);
}

bool depends_on_floats(Value value) {
  std::vector<Node> nodes = ancestry(value);
  std::ranges::sort(nodes, {}, &Node::id);
  std::unordered_set<int> varying;
  for (const Node node : nodes) {
    const auto varies = [&](Value input) { return varying.contains(input.producer().id()); };
    if (!node.as<Input>() && std::ranges::none_of(node.inputs(), varies)) continue;
    if (std::ranges::any_of(node.results(), [](Value result) { return is_float(result.dtype()); }))
      return true;
    varying.insert(node.id());
  }
  return false;
}

std::vector<JoinedPart> joined_parts(Value value, int axis) {
  Node node = value.producer();
  while (!node.as<Concat>() || node.as<Concat>()->axis != axis) {
    const std::optional<int> earlier = axis_before(node, axis);
    if (!earlier) return {};
    axis = *earlier;
    node = node.input(0).producer();
  }
  std::vector<JoinedPart> parts;
  for (const Value part : node.inputs()) {
    if (!part.dim(axis).is_static()) return {};
    parts.push_back({part.dim(axis).value(), is_cast_from_integers(part)});
  }
  return parts;
}

}  // namespace pippin
