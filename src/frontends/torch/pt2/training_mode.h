// Signs that a model was exported without a call of eval().
#pragma once

#include <string>
#include <vector>

#include "base/diagnostic.h"
#include "frontends/torch/pt2/archive.h"

namespace pippin::torch {

// Throws at dropout that is switched on. Returns a note if a norm updates its running statistics,
// which some models mean to do.
Notes check_training_mode(const ExportedGraph& graph);

}  // namespace pippin::torch
