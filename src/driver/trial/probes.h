// Copies of a graph that give out values from inside it.
#pragma once

#include <span>

#include "compiler/options.h"
#include "ir/model.h"

namespace pippin {

Model model_of(Graph graph);

// The graph for the sizes of these inputs, which include any state. Its nodes have their own
// sources.
Graph at_sizes_of(const Graph& graph, const Tensors& inputs);

// The graph with these values, floats in f32, after its own outputs or in their place.
enum class Outputs : uint8_t { kKept, kReplaced };
Graph tapped(const Graph& graph, std::span<const Value> values, Outputs outputs);

// For compiling copies of `graph`, which has its own sources, in the precision that it would have.
CompileOptions for_copies_of(const Graph& graph, const CompileOptions& options);

}  // namespace pippin
