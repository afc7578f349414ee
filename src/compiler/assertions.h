// Assertions and delegates. Only the CPU can stop a run with a message.
#pragma once

#include "compiler/shapes.h"
#include "ir/graph.h"

namespace pippin {

// Gives the assertions their own copy of any light arithmetic on the inputs that they test, such as
// positions counted from a mask. They can then run first, and cut no delegate's partition.
void detach_assertions(Graph& graph);

// Throws, naming the sizes, unless each assertion on sizes alone holds throughout `sizes`. A
// package checks nothing, so it would be wrong wherever one fails.
void require_assertions_hold(const Graph& graph, const Sizes& sizes);

}  // namespace pippin
