#include "runtime/apple/mps_legalize.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/require.h"
#include "eval/evaluate.h"
#include "eval/fold.h"
#include "ir/copy.h"
#include "ir/limits.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/random.h"
#include "runtime/apple/mps_ops.h"
#include "runtime/delegate.h"

namespace pippin::apple {
namespace {

using Reason = std::optional<std::string>;

constexpr int kMaxMpsRank = 8;
constexpr int64_t kMaxElements = INT32_MAX;
constexpr int64_t kMostNodesForOne = 1 << 18;
constexpr double kSmallestNormalHalf = 0x1p-14;

DType held_type(DType dtype, DType float_type) {
  return is_float(dtype) ? float_type : dtype == DType::kI64 ? DType::kI32 : dtype;
}

// Such as a mask's fill, or an epsilon.
bool needs_fp32(const Tensor& constant) {
  if (!is_float(constant.dtype())) return false;
  const double first = constant.size() == 1 ? std::abs(constant.at(0)) : 0;
  return (first > 0 && first < kSmallestNormalHalf) || !fits(constant, DType::kF16);
}

bool is_mask_operand(Node node, NodeType type, int operand) {
  return type == NodeType::kFp16Mask ||
         (type == NodeType::kFp16 && node.as<Attention>() && operand == 3);
}

// An infinity stays: the model may count on it to tell a fully masked row.
Value saturated(Term x) {
  const Term size = x.apply(UnaryKind::kAbs);
  const Term bounded =
      (x > Half::kMax).select(x.number(kHalfMaskFill), x.apply(BinaryKind::kMax, -kHalfMaskFill));
  return size.apply(BinaryKind::kEqual, INFINITY).select(x, bounded);
}

class Legalizer {
 public:
  // With Precision::kPerNode, `types` has one for each node.
  Legalizer(const Graph& source, Precision precision, std::vector<NodeType> types, bool is_dry_run)
      : source_(source),
        precision_(precision),
        types_(std::move(types)),
        is_dry_run_(is_dry_run),
        b_(graph_),
        values_(source.value_count()),
        constants_(source.value_count()),
        is_known_(source.value_count()),
        input_symbols_(input_symbols(source)) {}

  std::vector<Reason> find_blockers() {
    std::vector<Reason> blockers;
    for (const Node node : source_.nodes()) blockers.push_back(add(node));
    return blockers;
  }

  Graph legalize(const std::vector<Port>& input_ports) {
    for (size_t i = 0; i < source_.inputs().size(); ++i) {
      const auto& [name, value] = source_.inputs()[i];
      if (const Reason blocker = mps_edge_blocker(value.type()))
        fail("{}: {}", quote(name), *blocker);
      const DType float_type = input_ports.at(i).dtype == DType::kF16 ? DType::kF16 : DType::kF32;
      const TensorType port{held_type(value.dtype(), float_type),
                            port_shape(value.shape().to_ints())};
      values_[value.id()] = b_.reshape(b_.input(name, port), value.shape());
    }
    for (const Node node : source_.nodes()) {
      const Reason blocker = with_place([&] { return to_string(node); }, [&] { return add(node); });
      if (blocker) fail("{}: {}", node, *blocker);
    }
    for (const auto& [name, value] : source_.outputs()) {
      if (const Reason blocker = find_value_blocker(value)) fail("{}: {}", quote(name), *blocker);
      const Value result = b_.cast(held(value), held_type(value.dtype(), DType::kF32));
      b_.output(name, b_.reshape(result, port_shape(value.shape().to_ints())));
    }
    graph_.remove_dead_nodes();
    return std::move(graph_);
  }

 private:
  Reason add(Node node) {
    if (node.as<Input>()) return std::nullopt;
    if (node.as<Random>()) return "it draws from the session's random numbers";
    if (node.op().info().binds_dims)
      return "MPSGraph has no control flow or sizes that data decides";
    if (Reason blocker = find_symbol_blocker(node.op().symbols())) return blocker;
    if (std::ranges::all_of(node.inputs(),
                            [&](Value input) -> bool { return is_known_[input.id()]; })) {
      compute_now(node);
      return std::nullopt;
    }
    if (node.result_count() != 1)
      return format_text("Pippin has no MPSGraph form for {}", node.op().name());
    for (const Value input : node.inputs()) {
      if (Reason blocker = find_value_blocker(input)) return blocker;
    }
    if (Reason blocker = find_type_blocker(node.result().type())) return blocker;
    if (std::ssize(graph_.nodes()) > kMaxGraphNodes - kMostNodesForOne)
      return "the graph for MPSGraph would have too many nodes";
    return add_form(node);
  }

  Reason add_form(Node node) {
    b_.set_source(node.source_ref());
    const size_t first_new = graph_.nodes().size();
    const MpsForm form = add_mps_ops(b_, node, operands(node));
    if (form.reason) return form.reason;
    if (!form.result) return is_dry_run_ ? Reason() : "a size is not known";
    for (const Node added : std::span(graph_.nodes()).subspan(first_new)) {
      if (added.as<Constant>()) continue;
      if (Reason blocker = find_type_blocker(added.result().type())) return blocker;
    }
    const bool narrows = precision_ == Precision::kFp16 &&
                         (node.as<Softmax>() || node.as<Attention>() || node.as<LayerNorm>());
    values_[node.result().id()] = narrows ? b_.cast(form.result, DType::kF16) : form.result;
    return std::nullopt;
  }

  // What needs only constants and sizes is computed on the CPU, once for each size.
  void compute_now(Node node) {
    for (const Value& result : node.results()) is_known_[result.id()] = true;
    Tensors results;
    if (const Constant* constant = node.as<Constant>()) {
      results = {constant->value};
    } else if (!is_dry_run_) {
      Tensors inputs;
      for (const Value& input : node.inputs()) inputs.push_back(constants_[input.id()]);
      results = eval::evaluate(node.op(), inputs);
    }
    for (int i = 0; i < std::ssize(results); ++i) constants_[node.result(i).id()] = results[i];
  }

  Reason find_symbol_blocker(const std::vector<Dim>& symbols) const {
    for (const Dim& symbol : symbols) {
      if (std::ranges::find(input_symbols_, symbol.name(), &Dim::name) == input_symbols_.end())
        return "a size here depends on the data";
    }
    return std::nullopt;
  }

  Reason find_type_blocker(const TensorType& type) const {
    if (Reason blocker = mps_edge_blocker(type)) return blocker;
    std::vector<Dim> symbols;
    for (const Dim& size : type.shape) size.collect_symbols(symbols);
    return find_symbol_blocker(symbols);
  }

  Reason find_value_blocker(Value value) const {
    if (values_[value.id()]) return std::nullopt;
    if (Reason blocker = find_type_blocker(value.type())) return blocker;
    const Tensor& constant = constants_[value.id()];
    if (constant.defined() && value.dtype() == DType::kI64 && !fits(constant, DType::kI32))
      return "an int64 constant needs more than 32 bits";
    return std::nullopt;
  }

  // The value in the new graph. A float constant keeps its type until a user casts it.
  Value held(Value value) {
    Value& twin = values_[value.id()];
    if (twin) return twin;
    const Tensor& constant = constants_[value.id()];
    if (!constant.defined()) {
      PIPPIN_CHECK(is_dry_run_);
      return twin = b_.input(std::to_string(value.id()),
                             {held_type(value.dtype(), DType::kF32), value.shape()});
    }
    return twin = b_.constant(value.dtype() == DType::kI64 ? constant.cast(DType::kI32) : constant);
  }

  // Files with Precision::kFp16 have no plan, and their results rest on this rule: a node works in
  // fp32 if an operand needs that, as do those after it, up to a softmax, attention or layer norm.
  static NodeType unplanned_type(const Values& inputs) {
    const bool is_wide = std::ranges::any_of(inputs, [](Value input) {
      return input.constant() ? needs_fp32(*input.constant()) : input.dtype() == DType::kF32;
    });
    return is_wide ? NodeType::kFp32 : NodeType::kFp16;
  }

  Values operands(Node node) {
    Values inputs;
    for (const Value input : node.inputs()) inputs.push_back(held(input));
    NodeType type = NodeType::kFp32;
    if (precision_ == Precision::kPerNode) type = types_[node.id()];
    if (precision_ == Precision::kFp16) type = unplanned_type(inputs);

    for (int i = 0; i < std::ssize(inputs); ++i) {
      Value& input = inputs[i];
      if (precision_ == Precision::kPerNode && is_mask_operand(node, type, i) &&
          input.dtype() == DType::kF32 &&
          !(input.constant() && fits(*input.constant(), DType::kF16))) {
        input = saturated({b_, input});
      }
      input = b_.cast(
          input, held_type(input.dtype(), type == NodeType::kFp32 ? DType::kF32 : DType::kF16));
    }
    return inputs;
  }

  const Graph& source_;
  const Precision precision_;
  const std::vector<NodeType> types_;
  const bool is_dry_run_;
  Graph graph_;
  Builder b_;
  // By the id of the source's value.
  Values values_;
  Tensors constants_;
  std::vector<bool> is_known_;
  const std::vector<Dim> input_symbols_;
};

// A float input crosses in fp16 if all that read it would round it anyway.
std::vector<Port> input_ports_of(const Graph& graph, const std::vector<NodeType>& types) {
  std::vector<int> narrowing_uses(graph.value_count());
  for (const Node node : graph.nodes()) {
    const NodeType type = types[node.id()];
    for (int i = 0; i < std::ssize(node.inputs()); ++i) {
      if (type == NodeType::kFp16 && !is_mask_operand(node, type, i))
        ++narrowing_uses[node.input(i).id()];
    }
  }
  std::vector<Port> ports;
  for (const auto& [name, value] : graph.inputs()) {
    const int uses = narrowing_uses[value.id()];
    const bool is_narrow = uses > 0 && uses == value.use_count();
    ports.push_back({name, held_type(value.dtype(), is_narrow ? DType::kF16 : DType::kF32)});
  }
  return ports;
}

NodeType read_node_type(char stored) {
  const auto type = static_cast<NodeType>(stored);
  require(type == NodeType::kFp32 || type == NodeType::kFp16 || type == NodeType::kFp16Mask,
          "its precision plan has an unknown type\n  help: update Pippin");
  return type;
}

}  // namespace

std::vector<std::optional<std::string>> find_mps_blockers(const Graph& graph) {
  return Legalizer(graph, Precision::kFp32, {}, true).find_blockers();
}

std::optional<std::string> mps_edge_blocker(const TensorType& type) {
  using enum DType;
  const DType dtype = type.dtype;
  if (dtype != kF32 && dtype != kF16 && dtype != kI32 && dtype != kI64 && dtype != kBool) {
    return format_text("Pippin does not give MPSGraph {} tensors", dtype);
  }
  if (type.rank() > kMaxMpsRank)
    return format_text("rank {} is too high for MPSGraph", type.rank());
  const Dim count = type.shape.element_count();
  if (count == 0) return "MPSGraph cannot hold an empty tensor";
  if (count.lower_bound() > kMaxElements) return "MPSGraph cannot hold 2^31 elements";
  return std::nullopt;
}

Variant make_mps_variant(const Graph& graph, const std::vector<NodeType>& types) {
  Variant variant{.inputs = input_ports_of(graph, types), .precision = Precision::kFp32};
  for (const auto& [name, value] : graph.outputs())
    variant.outputs.push_back({name, held_type(value.dtype(), DType::kF32)});
  if (std::ranges::count(types, NodeType::kFp32) == std::ssize(types)) return variant;

  std::string payload;
  for (const NodeType type : types) payload += static_cast<char>(type);
  variant.payload = Bytes(std::move(payload));
  variant.precision = Precision::kPerNode;
  return variant;
}

Graph legalize_for_mps(const Graph& graph, const Variant& variant, const Bindings& sizes) {
  if (variant.precision != Precision::kPerNode) {
    const Graph sized = eval::specialize(graph, sizes);
    return Legalizer(sized, variant.precision, {}, false).legalize(variant.inputs);
  }
  const std::string_view plan = variant.payload.view();
  require(plan.size() == graph.nodes().size(), "its precision plan is for {}, and it has {}",
          count_of(std::ssize(plan), "node"), graph.nodes().size());

  // Specializing renumbers the nodes, but each keeps its source.
  const Graph traced = with_own_sources(graph);
  std::unordered_map<const Source*, NodeType> planned;
  for (const Node node : traced.nodes())
    planned[node.source_ref().get()] = read_node_type(plan[node.id()]);
  const Graph sized = eval::specialize(traced, sizes);
  std::vector<NodeType> types;
  for (const Node node : sized.nodes()) {
    const auto found = planned.find(node.source_ref().get());
    types.push_back(found == planned.end() ? NodeType::kFp32 : found->second);
  }
  return Legalizer(sized, variant.precision, std::move(types), false).legalize(variant.inputs);
}

}  // namespace pippin::apple
