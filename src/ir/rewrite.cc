#include "ir/rewrite.h"

#include <algorithm>

#include "base/require.h"
#include "ir/copy.h"
#include "ir/ops/core.h"

namespace pippin {
namespace {

class RuleRewriter : public Graph::Rewriter {
 public:
  RuleRewriter(Graph& graph, const std::function<Values(Node, Builder&)>& rule, Folder folder)
      : builder_(graph, folder), rule_(rule) {}

  Values replace(Node node) override {
    builder_.set_source(node.source_ref());
    return with_place([&] { return to_string(node); }, [&] { return rule_(node, builder_); });
  }

 private:
  Builder builder_;
  const std::function<Values(Node, Builder&)>& rule_;
};

// A region that cannot take these sizes is only an error if it runs, so it becomes that error.
Region failing_region(const Graph& region, const Error& error) {
  Graph failing;
  Builder b(failing);
  for (const auto& [name, input] : region.inputs()) b.input(name, input.type());
  b.add_results(Assert{error.what()}, {b.scalar(0, DType::kBool)});
  for (const auto& [name, output] : region.outputs()) {
    b.output(name, b.constant(Tensor::full(output.dtype(), Ints(output.rank(), 0), 0)));
  }
  return std::make_shared<Graph>(std::move(failing));
}

Region substituted_region(Builder& outer, const Graph& region, Bindings bindings) {
  Graph copy;
  Builder b(copy, outer);
  try {
    Values arguments;
    for (const auto& [name, input] : region.inputs()) {
      arguments.push_back(b.input(name, {input.dtype(), input.shape().substitute(bindings)}));
    }
    const Values results = inline_graph(b, region, arguments, bindings);
    for (size_t i = 0; i < results.size(); ++i) b.output(region.outputs()[i].name, results[i]);
  } catch (const Error& error) {
    return failing_region(region, error);
  }
  copy.remove_dead_nodes();
  return std::make_shared<Graph>(std::move(copy));
}

Values inline_node(Builder& b, Node node, const Values& inputs, Bindings& bindings) {
  if (const BindDims* bind = node.as<BindDims>()) {
    if (const std::optional<Shape> values = known_dims(inputs[0])) {
      require(unify(bind->symbols, *values, bindings), "{} is out of range for sizes", *values);
      return inputs;
    }
  }
  Op op = node.op().substitute(bindings);
  if (!op.info().binds_dims) return b.add_results(op, inputs);

  const std::vector<Dim> symbols = op.symbols();
  const auto changes = [&](const Dim& symbol) { return symbol.substitute(bindings) != symbol; };
  if (std::any_of(symbols.begin(), symbols.end(), changes)) {
    op = with_regions(op, [&](const Region& old) { return substituted_region(b, *old, bindings); });
  }
  // If the node was folded, its results now say what its symbols are.
  const Values results = b.add_results(op, inputs);
  for (const Value old : node.results()) {
    const Shape& actual = results[old.index()].shape();
    if (actual == old.shape().substitute(bindings)) continue;
    require(unify(old.shape(), actual, bindings), "a result is {}, where {} was expected", actual,
            old.shape().substitute(bindings));
  }
  return results;
}

}  // namespace

bool rewrite_nodes(Graph& graph, const std::function<Values(Node, Builder&)>& rule, Folder folder) {
  RuleRewriter rewriter(graph, rule, folder);
  return graph.apply(rewriter);
}

bool rewrite_regions(Graph& graph, const std::function<bool(Graph&)>& pass) {
  return rewrite_nodes(graph, [&](Node node, Builder& b) -> Values {
    if (!node.op().info().binds_dims) return {};  // Every op with regions does.
    bool changed = false;
    const Op op = with_regions(node.op(), [&](const Region& old) -> Region {
      Graph copy = old->clone();
      if (!pass(copy)) return old;
      changed = true;
      return std::make_shared<Graph>(std::move(copy));
    });
    return changed ? b.add_results(op, node.inputs()) : Values{};
  });
}

Values inline_graph(Builder& b, const Graph& graph, const Values& arguments, Bindings& bindings) {
  require(arguments.size() == graph.inputs().size(), "a graph with {} is given {}",
          count_of(std::ssize(graph.inputs()), "input"), arguments.size());
  GraphCopier copier(b.graph(), graph);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [name, input] = graph.inputs()[i];
    const Shape expected = input.shape().substitute(bindings);
    require(arguments[i].dtype() == input.dtype() &&
                (arguments[i].shape() == expected ||
                 unify(input.shape(), arguments[i].shape(), bindings)),
            "input {} is {}, but the graph takes {}", quote(name), arguments[i].type(),
            input.type());
    copier.set_twin(input, arguments[i]);
  }
  const SourceRef caller = b.source();
  for (const Node node : graph.nodes()) {
    if (node.as<Input>()) continue;
    b.set_source(node.source_ref() ? node.source_ref() : caller);
    copier.copy(node, [&](const Values& inputs) {
      return with_place([&] { return to_string(node); },
                        [&] { return inline_node(b, node, inputs, bindings); });
    });
  }
  b.set_source(caller);
  Values outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(copier.twin(output.value));
  return outputs;
}

}  // namespace pippin
