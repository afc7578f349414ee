// The reference that shows what fp16 loses.
#pragma once

#include "ir/graph.h"

namespace pippin {

// The graph with every f16 and bf16 value in f32, except at its interface.
Graph without_fp16(const Graph& graph);

}  // namespace pippin
