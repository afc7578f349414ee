#pragma once

#include <vector>

#include "compiler/options.h"
#include "runtime/program.h"

namespace pippin {

// Rounds the large f32 weights of an fp16 program to f16, in the graphs and in the overlays, which
// go on sharing them. Types and node ids stay the same: the CPU widens the weights again. One that
// would overflow, or that any layer reads in fp32, is left alone.
void store_weights_as_fp16(Model& model, std::vector<Partitions>& partitions,
                           const CompileOptions& options);

}  // namespace pippin
