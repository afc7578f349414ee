#include "runtime/apple/mps_legalize.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"
#include "eval/evaluate.h"
#include "ir/builder.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/random.h"
#include "runtime/apple/mps_ops.h"
#include "runtime/delegate.h"

namespace pippin::apple {
namespace {

constexpr int kMaxMpsRank = 8;
constexpr int64_t kMaxElements = INT32_MAX;
constexpr double kSmallestNormalHalf = 0x1p-14;

DType held_type(DType dtype, DType float_type) {
  return is_float(dtype) ? float_type : dtype == DType::kI64 ? DType::kI32 : dtype;
}

DType float_type_of(Precision precision) {
  return precision == Precision::kFp16 ? DType::kF16 : DType::kF32;
}

// Such as a mask's fill, or an epsilon.
bool needs_fp32(const Tensor& constant) {
  if (!is_float(constant.dtype())) return false;
  const double first = constant.size() == 1 ? std::abs(constant.at(0)) : 0;
  return (first > 0 && first < kSmallestNormalHalf) || !fits(constant, DType::kF16);
}

class Legalizer {
 public:
  Legalizer(const Graph& source, Precision precision, bool is_dry_run)
      : source_(source),
        float_type_(float_type_of(precision)),
        is_dry_run_(is_dry_run),
        b_(graph_),
        values_(source.value_count()),
        constants_(source.value_count()),
        is_known_(source.value_count()),
        input_symbols_(input_symbols(source)) {}

  std::vector<std::optional<std::string>> find_blockers() {
    std::vector<std::optional<std::string>> blockers(source_.nodes().size());
    for (const Node node : source_.nodes()) {
      try {
        add(node);
      } catch (const Error& error) {
        blockers[node.id()] = error.what();
      }
    }
    return blockers;
  }

  Graph legalize() {
    for (const auto& [name, value] : source_.inputs()) {
      if (const auto blocker = mps_edge_blocker(value.type()))
        fail("{}: {}", quote(name), *blocker);
      const TensorType port{held_type(value.dtype(), float_type_),
                            port_shape(value.shape().to_ints())};
      values_[value.id()] = b_.reshape(b_.input(name, port), value.shape());
    }
    for (const Node node : source_.nodes()) {
      with_place([&] { return to_string(node); }, [&] { add(node); });
    }
    for (const auto& [name, value] : source_.outputs()) {
      const Value result = b_.cast(held(value), held_type(value.dtype(), DType::kF32));
      b_.output(name, b_.reshape(result, port_shape(value.shape().to_ints())));
    }
    graph_.remove_dead_nodes();
    return std::move(graph_);
  }

 private:
  void add(Node node) {
    if (node.as<Input>()) return;
    require(!node.as<Random>(), "it draws from the session's random numbers");
    require(!node.op().info().binds_dims,
            "MPSGraph has no control flow or sizes that data decides");
    for (const Dim& symbol : node.op().symbols()) require_from_inputs(symbol);
    if (std::all_of(node.inputs().begin(), node.inputs().end(),
                    [&](Value input) { return is_known_[input.id()]; })) {
      return compute_now(node);
    }
    require(node.result_count() == 1, "Pippin has no MPSGraph form for {}", node.op().name());
    for (const Value& input : node.inputs()) require_tensor(input.type());
    require_tensor(node.result().type());

    b_.set_source(node.source_ref());
    const size_t first_new = graph_.nodes().size();
    Value result = add_mps_ops(b_, node, operands(node));
    if (!result) {
      require(is_dry_run_, "a size is not known");
      return;
    }
    // Whatever made these work in fp32, their results have an ordinary size.
    if (node.as<Softmax>() || node.as<Attention>() || node.as<LayerNorm>()) {
      result = b_.cast(result, float_type_);
    }
    for (size_t id = first_new; id < graph_.nodes().size(); ++id) {
      const Node added = graph_.nodes()[id];
      if (!added.as<Constant>()) require_tensor(added.result().type());
    }
    values_[node.result().id()] = result;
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

  void require_from_inputs(const Dim& symbol) const {
    const auto is_same = [&](const Dim& other) { return other.name() == symbol.name(); };
    require(std::any_of(input_symbols_.begin(), input_symbols_.end(), is_same),
            "a size here depends on the data");
  }

  void require_tensor(const TensorType& type) const {
    if (const auto blocker = mps_edge_blocker(type)) throw Error(*blocker);
    std::vector<Dim> symbols;
    for (const Dim& size : type.shape) size.collect_symbols(symbols);
    for (const Dim& symbol : symbols) require_from_inputs(symbol);
  }

  // The value in the new graph. A float constant keeps its type until a user casts it.
  Value held(Value value) {
    Value& twin = values_[value.id()];
    if (twin) return twin;
    const Tensor& constant = constants_[value.id()];
    if (!constant.defined()) {
      PIPPIN_CHECK(is_dry_run_);
      return twin = b_.input(std::to_string(value.id()),
                             {held_type(value.dtype(), float_type_), value.shape()});
    }
    require_tensor(value.type());
    if (value.dtype() != DType::kI64) return twin = b_.constant(constant);
    require(fits(constant, DType::kI32), "an int64 constant needs more than 32 bits");
    return twin = b_.constant(constant.cast(DType::kI32));
  }

  // A node works in fp32 if one of its operands needs that, and so do those after it.
  Values operands(Node node) {
    Values inputs;
    DType working = float_type_;
    for (const Value& input : node.inputs()) {
      const Value twin = inputs.emplace_back(held(input));
      if (working == DType::kF32) continue;
      const Tensor* constant = twin.constant();
      if (constant ? needs_fp32(*constant) : twin.dtype() == DType::kF32) working = DType::kF32;
    }
    for (Value& input : inputs) input = b_.cast(input, held_type(input.dtype(), working));
    return inputs;
  }

  const Graph& source_;
  const DType float_type_;
  const bool is_dry_run_;
  Graph graph_;
  Builder b_;
  // By the id of the source's value.
  Values values_;
  Tensors constants_;
  std::vector<bool> is_known_;
  const std::vector<Dim> input_symbols_;
};

std::vector<Port> ports_of(const std::vector<NamedValue>& values, DType float_type) {
  std::vector<Port> ports;
  for (const auto& [name, value] : values) {
    ports.push_back({name, held_type(value.dtype(), float_type)});
  }
  return ports;
}

}  // namespace

std::vector<std::optional<std::string>> find_mps_blockers(const Graph& graph) {
  return Legalizer(graph, Precision::kFp32, true).find_blockers();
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

std::vector<Port> mps_input_ports(const Graph& graph, Precision precision) {
  return ports_of(graph.inputs(), float_type_of(precision));
}

// A result may come from a part that works in fp32.
std::vector<Port> mps_output_ports(const Graph& graph) {
  return ports_of(graph.outputs(), DType::kF32);
}

Graph legalize_for_mps(const Graph& graph, Precision precision) {
  return Legalizer(graph, precision, false).legalize();
}

}  // namespace pippin::apple
