// The planner's choices depend on the vector width, and a machine has only some of the widths.
#pragma once

#include <span>

#include "runtime/cpu/kernels/kernels.h"

namespace pippin::test {

inline constexpr cpu::Cpu kZen5{
    .l1_bytes = 48 << 10, .l2_bytes = 1 << 20, .has_spare_adders = true};

// The same kernels, on a processor with the caches and the adders of `cpu`.
cpu::Kernels on_cpu(cpu::Kernels kernels, cpu::Cpu cpu);

// A table with the vectors and panels of each instruction set, widest first, that any processor
// can run: only the products of panels depend on them, and those are in plain C++.
std::span<const cpu::Kernels> stand_in_kernels();

}  // namespace pippin::test
