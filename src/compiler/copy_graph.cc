#include "compiler/copy_graph.h"

namespace pippin {

Graph copy_graph(const Graph& graph, const std::function<std::optional<NodeCopy>(Node)>& change) {
  Graph copy;
  Values copies(graph.value_count());
  for (const Node node : graph.nodes()) {
    const std::optional<NodeCopy> changed = change(node);
    if (!changed) continue;
    Values inputs;
    for (const Value& value : node.inputs()) inputs.push_back(copies[value.id()]);
    const Node added = copy.append(changed->op, std::move(inputs), changed->source);
    for (const Value& result : node.results()) copies[result.id()] = added.result(result.index());
  }
  for (const auto& [name, value] : graph.outputs()) copy.add_output(name, copies[value.id()]);
  return copy;
}

}  // namespace pippin
