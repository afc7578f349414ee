// Runs a graph one node at a time with the reference kernels.
#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"

namespace pippin::eval {

using Observer = std::function<void(Node node, const Tensors& results)>;

// `bindings` gives the symbols of enclosing graphs. Errors name the node.
Tensors run(const Graph& graph, std::span<const Tensor> inputs, Bindings bindings = {},
            const Observer& observer = nullptr);

using RegionRunner = std::function<Tensors(const Graph&, std::span<const Tensor>, const Bindings&)>;

// Runs any node but an input, control flow included, and adds the symbols it binds to `bindings`.
Tensors run_node(Node node, std::span<const Tensor> inputs, Bindings& bindings,
                 const RegionRunner& run_region);

}  // namespace pippin::eval
