#pragma once

#include "compiler/pass.h"

namespace pippin {

// Runs every target-neutral pass, on regions too. The interface and the results stay the same.
// Returns whether any did more than tidy up and fold constants.
bool optimize(Graph& graph, const PassRunner& runner = {});

}  // namespace pippin
