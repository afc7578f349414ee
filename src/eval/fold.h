// Constant and shape folding.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace pippin::eval {

// A Folder. It does shape arithmetic on Dims, takes the branch of a decided If, turns empty results
// into constants, and evaluates an op on constants unless the result is much larger than they are.
// Dequantize and Depalettize are left alone.
std::optional<Values> fold(const Op& op, const Values& inputs, Builder& builder);

// The same, but it evaluates only small tensors, so that a front end never touches the weights.
std::optional<Values> fold_small(const Op& op, const Values& inputs, Builder& builder);

// A copy of the graph with `bindings` substituted, shapes inferred again and constants folded.
// Throws, naming the node, if the graph cannot take those sizes.
// A region that cannot take them fails only if it runs.
Graph specialize(const Graph& graph, Bindings bindings, Folder folder = fold);

}  // namespace pippin::eval
