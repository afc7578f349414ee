// Assertions for the values on which Core ML would go wrong without a word.
#pragma once

#include "ir/graph.h"
#include "mil/program.h"

namespace pippin::coreml {

// For a gather or scatter: the sizes that its indices address. Several go along their last axis.
Shape indexed_sizes(Node node);

// Whether the indices of a gather or scatter are in range at every size and for any data.
bool has_safe_indices(Node node);

// Asserts what stops the CPU and would not stop Core ML: that no integer is divided by zero and,
// for a target whose gathers do not validate them, that all other indices are in range.
void assert_defined(Graph& graph, mil::Opset opset);

// Asserts that integer inputs, and floats that become integers, are small enough for the graph's
// 64-bit arithmetic to come out right in 32 bits.
void assert_narrow_integers(Graph& graph);

}  // namespace pippin::coreml
