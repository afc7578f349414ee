// The planner's choices depend on the vector width, and a machine has only some of the widths.
#pragma once

#include <span>

#include "runtime/cpu/kernels/kernels.h"

namespace pippin::test {

// A table with the vectors and panels of each instruction set, widest first, that any processor
// can run: only the product of a panel depends on them, and it is in plain C++.
std::span<const cpu::Kernels> stand_in_kernels();

}  // namespace pippin::test
