// How much each part's compression, alone, harms a model's outputs.
#pragma once

#include <functional>
#include <vector>

#include "compiler/compress/plan.h"
#include "driver/trial/trial.h"

namespace pippin {

// A plan that compresses only the parts at these positions.
using PlanFor = std::function<compress::Plan(const Ints& parts)>;

// For each part, the weights first, the mean squared error of the worst output over that output's
// squared peak. Such noises roughly add up. They are measured on the CPU, on each function's first
// sample. In a large model, neighbours are measured together and share the result evenly.
std::vector<double> measure_sensitivity(const Trial& trial, int64_t weights, int64_t activations,
                                        const PlanFor& plan_for, const Progress& progress);

double noise_of(double psnr_db);
double psnr_of(double noise);

}  // namespace pippin
