#include "compiler/coreml/range_checks.h"

#include <algorithm>

#include "base/format.h"
#include "compiler/coreml/checks.h"
#include "compiler/coreml/float_casts.h"
#include "compiler/coreml/integer_range.h"
#include "compiler/coreml/op_kinds.h"
#include "ir/compose/arithmetic.h"
#include "ir/ops/core.h"
#include "ir/ops/reduce.h"

namespace pippin::coreml {
namespace {

constexpr std::string_view kUseProgram =
    "help: a .pippin program runs such a call on the CPU, in 64 bits";

// The size below which the indices lie, if they are positions along some axis.
std::optional<Dim> count_of_positions(Value indices) {
  while (is_any<Reshape, Transpose, Broadcast, Slice>(indices.producer()))
    indices = indices.producer().input(0);
  const Node node = indices.producer();
  if (const auto* op = node.as<Iota>()) return op->count;
  if (const auto* op = node.as<ArgReduce>()) return node.input(0).dim(op->axis);
  if (const auto* op = node.as<TopK>(); op && indices.index() == 1)
    return node.input(0).dim(op->axis);
  return std::nullopt;
}

// Its own Source, so that no plan takes a check for the layer that it is about.
void speak_for(Builder& b, Node node) { b.set_source(Source(node.source())); }

void assert_indices(Builder& b, Node node) {
  speak_for(b, node);
  const Term indices{b, node.input(1)};
  const Shape sizes = indexed_sizes(node);
  Shape lowest;
  for (const Dim& size : sizes) lowest.push_back(0 - size);
  const DType dtype = indices.value.dtype();
  b.add_results(Assert{format_text("an index is out of range for the sizes {}", sizes)},
                {(indices >= b.dims(lowest, dtype)) & (indices < b.dims(sizes, dtype))});
}

bool may_divide_by_zero(Node node) {
  using enum BinaryKind;
  if (!is_kind<Binary>(node, {kDiv, kFloorDiv, kRem, kMod}) || is_float(node.result().dtype()))
    return false;
  if (const Tensor* divisors = node.input(1).constant()) return contains(divisors->to_ints(), 0);
  const std::optional<Shape> sizes = known_dims(node.input(1));
  return !sizes || std::ranges::any_of(*sizes, [](const Dim& d) { return d.lower_bound() < 1; });
}

}  // namespace

Shape indexed_sizes(Node node) {
  const Value x = node.input(0);
  if (const auto* op = node.as<Gather>()) return {x.dim(op->axis)};
  if (const auto* op = node.as<GatherElements>()) return {x.dim(op->axis)};
  if (const auto* op = node.as<ScatterElements>()) return {x.dim(op->axis)};
  const int first = node.as<GatherNd>() ? node.as<GatherNd>()->batch_rank : 0;
  return x.shape().before(first + static_cast<int>(node.input(1).dim(-1).value())).from(first);
}

bool has_safe_indices(Node node) {
  const Shape sizes = indexed_sizes(node);
  if (sizes.empty()) return true;
  if (const Tensor* indices = node.input(1).constant()) {
    const Ints values = indices->to_ints();
    for (size_t i = 0; i < values.size(); ++i) {
      const int64_t size = sizes[i % sizes.size()].lower_bound();
      if (values[i] >= size || values[i] < -size) return false;
    }
    return true;
  }
  const std::optional<Dim> count = count_of_positions(node.input(1));
  return count && std::ranges::all_of(
                      sizes, [&](const Dim& size) { return (size - *count).lower_bound() >= 0; });
}

void assert_defined(Graph& graph, mil::Opset opset) {
  Builder b(graph);
  for (const Node node : std::vector(graph.nodes())) {
    if (is_index_operand(node, 1) && opset < kStopsRunsSince && !has_safe_indices(node))
      assert_indices(b, node);
    if (!may_divide_by_zero(node)) continue;
    speak_for(b, node);
    b.add_results(Assert{"an integer is divided by zero"},
                  {Term{b, node.input(1)}.apply(BinaryKind::kNotEqual, 0.0)});
  }
}

void assert_narrow_integers(Graph& graph) {
  const std::vector<bool> casts = find_unbounded_casts(graph);
  const SafeLimit limit = find_safe_limit(graph, casts);
  Builder b(graph);
  for (const auto& [name, value] : graph.inputs()) {
    if (!limit.applies_to[value.producer().id()]) continue;
    b.set_source(Source{.name = name, .op_type = "input"});
    const Term x{b, value};
    const auto largest = static_cast<double>(limit.magnitude);
    b.add_results(
        Assert{format_text("a value is beyond {}, and may overflow Core ML's 32 bits\n  {}",
                           limit.magnitude, kUseProgram)},
        {(x >= -largest) & (x <= largest)});
  }
  for (size_t id = 0; id < casts.size(); ++id) {
    if (!casts[id]) continue;
    const Node node = graph.nodes()[id];
    speak_for(b, node);
    const int64_t largest = limit.applies_to[id] ? limit.magnitude : INT32_MAX;
    // A NaN passes: the source makes no particular integer of it either, and may mask it later.
    // Comparisons alone, since any arithmetic here could be planned in fp16.
    const Term x = Term{b, node.input(0)}.cast(DType::kF32);
    const auto bound = static_cast<double>(largest);
    b.add_results(Assert{format_text(
                      "a float of {} or more is cast, and may overflow Core ML's 32 bits\n  {}",
                      largest, kUseProgram)},
                  {((x >= bound) | (x <= -bound)).apply(UnaryKind::kNot)});
  }
}

}  // namespace pippin::coreml
