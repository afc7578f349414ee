// Checks of a graph against itself, and of tensors against a graph.
#include <set>

#include "base/require.h"
#include "ir/graph.h"
#include "ir/ops/trim_rank.h"
#include "ir/verify_part.h"

namespace pippin {
namespace {

using Scope = std::set<std::string>;

void verify_types(const Graph& graph, Node node) {
  Types input_types;
  for (const Value input : node.inputs()) {
    require(graph.owns(input) && input.producer().id() < node.id(), "an input is not yet defined");
    require(!input.producer().as<TrimRank>(), "it reads a value whose rank is not fixed");
    input_types.push_back(input.type());
  }
  const Types inferred = node.op().infer(input_types);
  require(std::ssize(inferred) == node.result_count(), "it has the wrong number of results");
  for (const Value result : node.results()) {
    const TensorType& type = inferred[result.index()];
    require(type.dtype == result.dtype() && may_equal(type.shape, result.shape()),
            "its result is recorded as {} but inferred as {}", result.type(), type);
  }
}

void verify_graph(const Graph& graph, Scope scope);

void verify_symbols(Node node, Scope& scope) {
  const std::vector<Region> regions = node.op().regions();
  for (const Region& region : regions) verify_graph(*region, scope);
  std::vector<Dim> symbols = regions.empty() ? node.op().symbols() : std::vector<Dim>();
  for (const Value result : node.results()) {
    for (const Dim& dim : result.shape()) dim.collect_symbols(symbols);
  }
  for (const Dim& symbol : symbols) {
    if (node.op().info().binds_dims) scope.insert(symbol.name());
    require(scope.contains(symbol.name()), "nothing gives size {} a value", symbol);
  }
}

void verify_graph(const Graph& graph, Scope scope) {
  for (const Dim& symbol : input_symbols(graph)) scope.insert(symbol.name());
  std::vector<int> uses(graph.value_count());
  int position = 0;
  for (const Node node : graph.nodes()) {
    with_place([&] { return to_string(node); },
               [&] {
                 require(node.id() == position++, "it is out of order");
                 verify_types(graph, node);
                 verify_symbols(node, scope);
               });
    for (const Value input : node.inputs()) ++uses[input.id()];
  }
  for (const NamedValue& output : graph.outputs()) {
    require(graph.owns(output.value), "output {} is not defined", quote(output.name));
    ++uses[output.value.id()];
  }
  for (const Node node : graph.nodes()) {
    for (const Value result : node.results()) {
      require(result.use_count() == uses[result.id()], "{}: its use count is stale", node);
    }
  }
}

// What else the user needs to know about the symbols of a shape that did not fit.
std::string explain_symbols(const Shape& shape, const Bindings& bindings) {
  std::vector<Dim> symbols;
  for (const Dim& dim : shape) dim.collect_symbols(symbols);
  std::vector<std::string> facts;
  for (const Dim& symbol : symbols) {
    if (const auto bound = bindings.find(symbol.name()); bound != bindings.end()) {
      facts.push_back(format_text("{} is {}", symbol, bound->second));
    } else if (symbol.upper_bound() < Dim::kUnbounded) {
      facts.push_back(
          format_text("{} is from {} to {}", symbol, symbol.lower_bound(), symbol.upper_bound()));
    } else if (symbol.lower_bound() > 0) {
      facts.push_back(format_text("{} is at least {}", symbol, symbol.lower_bound()));
    }
  }
  return facts.empty() ? "" : ", where " + join(facts, " and ");
}

}  // namespace

void verify(const Graph& graph) { verify_graph(graph, {}); }

void verify_part(const Graph& graph, std::set<std::string> outer_symbols) {
  verify_graph(graph, std::move(outer_symbols));
}

void bind_inputs(const Graph& graph, std::span<const Tensor> inputs, Bindings& bindings) {
  require(inputs.size() == graph.inputs().size(), "the model takes {}, not {}",
          count_of(std::ssize(graph.inputs()), "input"), inputs.size());
  // The second sweep checks sizes such as n + m, whose symbols later inputs decide.
  for (int sweep = 0; sweep < 2; ++sweep) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, value] = graph.inputs()[i];
      if (!inputs[i].defined()) fail("input {} is missing", quote(name));
      if (inputs[i].dtype() != value.dtype() ||
          !unify(value.shape(), inputs[i].shape(), bindings)) {
        fail("input {} is {}, but the model takes {}{}", quote(name), inputs[i], value.type(),
             explain_symbols(value.shape(), bindings));
      }
    }
  }
}

}  // namespace pippin
