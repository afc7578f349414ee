// Judging one output, element for element, by the measure that suits it.
#pragma once

#include "driver/judge/judge.h"

namespace pippin {

Judgement judge_values(const NamedValue& output, const Tensor& actual, const Tensor& expected,
                       double min_psnr);

// The ratio of two amplitudes, within the figures that a comparison can have.
double decibels(double signal, double noise);

// The share of a scale that the pass mark allows as error.
double tolerance_of(double min_psnr);

}  // namespace pippin
