// Copying a graph, or part of one, with a hook for each node.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/builder.h"

namespace pippin {

// Appends nodes of one graph to another, and remembers the twin of each value: what stands for it
// there. A node's inputs need twins before it is copied.
class GraphCopier {
 public:
  // For a few nodes: the cost does not grow with the graph that they are from.
  explicit GraphCopier(Graph& target) : target_(target) {}
  // For most of `source`.
  GraphCopier(Graph& target, const Graph& source) : target_(target), all_(source.value_count()) {}

  Value twin(Value original) const;  // Null if it has none yet.
  void set_twin(Value original, Value twin);

  void copy(Node node);  // With the same op and source.

  // `make` is given the twins of the node's inputs, and returns those of its results.
  template <std::invocable<Values> Make>
  void copy(Node node, Make&& make) {
    set_twins(node, make(twins_of_inputs(node)));
  }

  void copy_outputs(const Graph& source);

 private:
  Values twins_of_inputs(Node node) const;
  void set_twins(Node node, const Values& twins);

  Graph& target_;
  // By the original's id. Only one of them is used.
  Values all_;
  std::unordered_map<int, Value> few_;
};

// Adds what stands for `node`, and returns its results. The builder has the node's source.
using CopyHook = std::function<Values(Node node, Values inputs, Builder& b)>;

// Unlike a rewrite, this keeps dead nodes, and so keeps every id if `hook` adds one node for each.
Graph copy_graph(const Graph& graph, const CopyHook& hook);

// A copy without the nodes that `is_unwanted` picks, which must have no results.
Graph copy_graph_without(const Graph& graph, const std::function<bool(Node)>& is_unwanted);

// A copy in which no two nodes share a Source object, so that its address stands for the node.
Graph with_own_sources(const Graph& graph);

// `op` with each of its regions, if it has any, replaced by `update(region)`.
Op with_regions(const Op& op, const std::function<Region(const Region&)>& update);

}  // namespace pippin
