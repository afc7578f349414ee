// Running a model that will not be run again.
#pragma once

#include "runtime/program.h"

namespace pippin {

// One run of a function, with Core ML simulated and the same noise each time. State counts as the
// last inputs and outputs.
Tensors run_once(const Program& program, int function, const Tensors& inputs, int threads);

}  // namespace pippin
