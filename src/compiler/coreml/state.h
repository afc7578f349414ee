// A function's state in a package: optional inputs that are fed from outputs, or Core ML's own.
#pragma once

#include <string>
#include <vector>

#include "ir/model.h"
#include "mil/program.h"

namespace pippin::coreml {

// Core ML fills an input that is left out with one number. So this makes each state start from one
// number: where the real first value has several, the graph puts it in place of a marker.
void start_state_uniformly(Function& function);

// Makes the state of such a function optional in its lowered form, with that number as the default.
void declare_state(const Function& function, mil::Function& lowered);

// A note for each function whose state an app has to carry.
Notes describe_state(const mil::Package& package);

// Turns declared state, which must be fp16 and start from zero, into the state that Core ML keeps.
void give_state_to_core_ml(mil::Function& function);

}  // namespace pippin::coreml
