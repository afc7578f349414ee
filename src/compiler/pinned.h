// The nodes that `--cpu-ops` and `--cpu-nodes` keep on the CPU.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "compiler/partition.h"
#include "ir/model.h"

namespace pippin {

// Whether `path` is `name`, or lies under it: "layer1" covers "layer1.0.conv", but not "layer10".
bool covers(std::string_view name, std::string_view path);

// A node with regions is pinned if any node in them is.
Blockers find_pinned_nodes(const Graph& graph, const CompileOptions& options);

// Each name that matches no node of the model, with its option: "--cpu-ops 'Pda'".
std::set<std::string> find_unmatched_pins(const Model& model, const CompileOptions& options);

// What the model has that the options could name, as a "help" line.
std::string describe_pinnable(const Model& model);

}  // namespace pippin
