// An export's guards: conditions on its inputs, outside which the graph is not the model. They are
// stored as Python text, such as "(L['x'].size()[2] % 4) == 0".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontends/torch/operand.h"
#include "ir/model.h"

namespace pippin::torch {

// What a guard may refer to. There is a name and a value for each leaf of the nesting.
struct GuardedInputs {
  const std::optional<Structure>& nesting;
  std::vector<std::string> names;
  Operands values;
};

// Adds an assertion, unless the ranges of the sizes prove the guard. Throws if it cannot be read.
void enforce_guard(Builder& b, std::string_view guard, const GuardedInputs& inputs);

}  // namespace pippin::torch
