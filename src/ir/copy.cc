#include "ir/copy.h"

#include "base/error.h"

namespace pippin {

Value GraphCopier::twin(Value original) const {
  if (!all_.empty()) return all_[original.id()];
  const auto found = few_.find(original.id());
  return found == few_.end() ? Value() : found->second;
}

void GraphCopier::set_twin(Value original, Value twin) {
  (all_.empty() ? few_[original.id()] : all_[original.id()]) = twin;
}

void GraphCopier::copy(Node node) {
  const Node added = target_.append(node.op(), twins_of_inputs(node), node.source_ref());
  for (int i = 0; i < node.result_count(); ++i) set_twin(node.result(i), added.result(i));
}

void GraphCopier::copy_outputs(const Graph& source) {
  for (const auto& [name, value] : source.outputs()) target_.add_output(name, twin(value));
}

Values GraphCopier::twins_of_inputs(Node node) const {
  Values twins = node.inputs();
  for (Value& value : twins) value = twin(value);
  return twins;
}

void GraphCopier::set_twins(Node node, const Values& twins) {
  PIPPIN_CHECK(std::ssize(twins) == node.result_count());
  for (int i = 0; i < node.result_count(); ++i) set_twin(node.result(i), twins[i]);
}

Graph copy_graph(const Graph& graph, const CopyHook& hook) {
  Graph copy;
  Builder b(copy);
  GraphCopier copier(copy, graph);
  for (const Node node : graph.nodes()) {
    b.set_source(node.source_ref());
    copier.copy(node, [&](Values inputs) { return hook(node, std::move(inputs), b); });
  }
  copier.copy_outputs(graph);
  return copy;
}

Graph copy_graph_without(const Graph& graph, const std::function<bool(Node)>& is_unwanted) {
  return copy_graph(graph, [&](Node node, Values inputs, Builder& b) {
    return is_unwanted(node) ? Values() : b.add_results(node.op(), std::move(inputs));
  });
}

Graph with_own_sources(const Graph& graph) {
  return copy_graph(graph, [](Node node, Values inputs, Builder& b) {
    const Op op = with_regions(node.op(), [](const Region& region) {
      return std::make_shared<const Graph>(with_own_sources(*region));
    });
    b.set_source(node.source());
    return b.add_results(op, std::move(inputs));
  });
}

Op with_regions(const Op& op, const std::function<Region(const Region&)>& update) {
  if (!op.info().binds_dims) return op;  // Every op with regions does.
  Op copy = op.clone();
  for (const Field& field : copy.fields()) {
    if (Region* const* region = std::get_if<Region*>(&field.value)) **region = update(**region);
  }
  return copy;
}

}  // namespace pippin
