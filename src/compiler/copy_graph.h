#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace pippin {

struct NodeCopy {
  Op op;
  SourceRef source;
};

// A copy in which each node is what `change` makes of it. Unlike a rewrite, this keeps every node's
// id, as long as `change` leaves none out. It may leave out only a node with no results.
Graph copy_graph(const Graph& graph, const std::function<std::optional<NodeCopy>(Node)>& change);

}  // namespace pippin
