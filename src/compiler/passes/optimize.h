#pragma once

#include "ir/graph.h"

namespace pippin {

// Runs every target-neutral pass, on regions too. The interface and the results stay the same.
void optimize(Graph& graph);

}  // namespace pippin
