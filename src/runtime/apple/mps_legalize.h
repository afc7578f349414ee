// MPSGraph aborts on a graph that it dislikes. So a partition is first rewritten, in the IR, into
// ops that are each one call of MPSGraph's, and the IR's inference checks every one of them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/node_precision.h"
#include "runtime/overlay.h"

namespace pippin::apple {

// For each node, by id: why MPSGraph cannot take it, or nothing if it can. This dry-runs
// `legalize_for_mps`. Limits on symbolic sizes wait for the sizes.
std::vector<std::optional<std::string>> find_mps_blockers(const Graph& graph);

std::optional<std::string> mps_edge_blocker(const TensorType& type);

// The variant of a partition whose nodes, by id, are to work in these types.
Variant make_mps_variant(const Graph& graph, const std::vector<NodeType>& types);

// `sizes` must make the graph static. The result has the ports' types and shapes, only f32, f16,
// i32 and bool, and no empty tensor. Throws, naming the node, if these sizes make a blocker of it.
Graph legalize_for_mps(const Graph& graph, const Variant& variant, const Bindings& sizes);

}  // namespace pippin::apple
