// The nodes that `cpu_ops` and `cpu_nodes` keep on the CPU.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "compiler/partition.h"
#include "ir/model.h"

namespace pippin {

// A node with regions is pinned if any node in them is.
Blockers find_pinned_nodes(const Graph& graph, const CompileOptions& options);

// Each name that matches no node of the model, with its option: "⟦cpu_ops='Pda'⟧".
std::set<std::string> find_unmatched_pins(const Model& model, const CompileOptions& options);

// What the model has that the options could name, as a "help" line.
std::string describe_pinnable(const Model& model);

}  // namespace pippin
