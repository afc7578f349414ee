// Running a model that will not be run again.
#pragma once

#include "mil/program.h"
#include "runtime/program.h"

namespace pippin {

// A package as the simulator reads it from the bytes that would be written.
Program ready_to_run(const mil::Package& package, int threads);

// One run of a function, with Core ML simulated and the same noise each time. State counts as the
// last inputs and outputs.
Tensors run_once(const Program& program, int function, const Tensors& inputs, int threads);

}  // namespace pippin
