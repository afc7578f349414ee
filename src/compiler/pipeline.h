// The steps that compiling to a program and to a package share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "ir/model.h"

namespace pippin {

// Runs `body` on each function. Errors name it if there are several.
void for_each_function(Model& model, const std::function<void(Function&)>& body);

// Checks what the options name, before any pass changes the model.
Notes check_against_source(const Model& model, const CompileOptions& options);

// Runs the passes. A pin may name a layer that they fold away, or an op that only they make.
void optimize_and_check_pins(Model& model, const CompileOptions& options, Notes& notes);

}  // namespace pippin
