// Finding the few layers that need fp32.
#pragma once

#include "driver/trial/trial.h"

namespace pippin {

// For `options` that fail the trial: adds to their `fp32_layers` until `source` passes, and returns
// its worst output then. No one of the layers added can be left out, unless the search, which is
// bounded, ends early. Throws if even fp32 throughout falls short.
Comparison search_layers(const Trial& trial, const Model& source, const Simulate& simulate,
                         double min_psnr, CompileOptions& options);

// A note that lists the layers that `after` keeps in fp32 and `before` does not.
std::string describe_added_layers(const Model& source, const CompileOptions& before,
                                  const CompileOptions& after);

}  // namespace pippin
