// Finding the few layers that need fp32.
#pragma once

#include <string>
#include <vector>

#include "analysis/load.h"
#include "compiler/options.h"
#include "eval/compare.h"

namespace pippin {

struct MixedPrecision {
  std::vector<Source> fp32_layers;  // In the order in which they run.
  double fp32_share = 0;            // Of the arithmetic, from 0 to 1.
  double psnr_db = 0;               // Of the worst output, on the worst sample.
};

// Sets `options` to fp16, and adds to its `fp32_layers` until the simulated outputs reach
// `min_psnr` on every sample. No one of the layers added can be left out, unless the search, which
// is bounded, ends early. Throws if even fp32 throughout falls short.
MixedPrecision mix_precision(const LoadedModel& model, const Function& function,
                             const std::vector<Tensors>& samples, CompileOptions& options,
                             double min_psnr = kDefaultMinPsnr, int threads = 0);

std::string to_string(const MixedPrecision& mixed);  // For a note.

}  // namespace pippin
