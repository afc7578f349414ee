// Cuts a graph where data decides what runs next, or how large it is.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace pippin::cpu {

// Whether a node runs outside any plan: control flow and ops that decide a shape, which need their
// operands first, and random numbers, which a plan would take for constants.
bool is_dynamic(Node node);

// Either one dynamic node, or a graph of the nodes between two, whose sizes are all known by the
// time it runs.
struct Section {
  Node node;
  std::optional<Graph> graph;
  Values inputs;  // As values of the whole graph.
  Values outputs;
};

// Every output of the graph is an input of it, a constant node's value, or the output of a section.
// Each section gets its own copy of the constant expressions that it uses, so weights stay weights.
std::vector<Section> split_into_sections(const Graph& graph);

}  // namespace pippin::cpu
