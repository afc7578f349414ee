// Core ML casts a float to 32 bits at most, and does not say when the value is too large.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace pippin::coreml {

// By node id, whether it casts a float of any size to an int64 that is more than an index, or
// to an int32 that 64-bit arithmetic may then make too large.
std::vector<bool> find_unbounded_casts(const Graph& graph);

}  // namespace pippin::coreml
