// Compressing a model as far as the pass mark allows.
#pragma once

#include <functional>

#include "driver/compress/parts.h"
#include "driver/trial/trial.h"

namespace pippin {

// Compiles the model with a plan, and gives its worst output in the trial.
using TryPlan = std::function<Comparison(std::shared_ptr<const compress::Plan>)>;

// Tries the forms that were asked for. If they fail, the parts that do the most harm for what they
// save take wider ones, until the model passes. The last plan to pass is the one that is reported.
// Throws if none does that still saves anything to speak of.
CompressionReport search_forms(const Trial& trial, Parts& parts, const CompileRequest& request,
                               const TryPlan& try_plan);

// For each weight, the PSNR of the worst output when it alone is compressed, as `plan` has it.
std::vector<double> measure_weights(const Trial& trial, const CompressedParts& weights,
                                    const compress::Plan& plan, const Progress& progress);

}  // namespace pippin
