#pragma once

#include <vector>

#include "ir/graph.h"
#include "runtime/apple/objc.h"

namespace pippin::apple {

// All autoreleased.
struct MpsGraph {
  Id graph = nullptr;
  std::vector<Id> inputs;  // Null for one that nothing reads.
  std::vector<Id> outputs;
};

// Takes what `legalize_for_mps` gives. It runs under `guarded`.
MpsGraph build_mps_graph(const Graph& legal);

uint32_t mps_data_type(DType dtype);

}  // namespace pippin::apple
