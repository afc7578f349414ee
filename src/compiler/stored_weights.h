#pragma once

#include <vector>

#include "compiler/precision_plan.h"
#include "runtime/program.h"

namespace pippin {

// Rounds the large f32 weights of an fp16 program to f16, in the graphs and in the overlays, which
// go on sharing them. Types and node ids stay the same: the CPU widens the weights again. One that
// would overflow, or that the plan has any layer read in fp32, is left alone.
void store_weights_as_fp16(Model& model, std::vector<Partitions>& partitions,
                           const PrecisionPlan& plan);

}  // namespace pippin
