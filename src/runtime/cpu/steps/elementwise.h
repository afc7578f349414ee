#pragma once

#include "runtime/cpu/planner.h"

namespace pippin::cpu {

// Adds a step that rounds a result in place, if its type is narrower than f32.
void round_result(Planner& planner, Value value);

// The order in which to lay out the result of an element-wise node: that of its operands.
Ints elementwise_order(Planner& planner, Node node);

}  // namespace pippin::cpu
