// One tensor may hold quantities of unlike scale, as a detector's holds boxes in pixels and scores
// below 1. Against the peak of the whole, the small ones could be anything.
#pragma once

#include "driver/judge/judge.h"

namespace pippin {

// Judges each group of smaller channels against its own peak, and puts the worst into `result` if
// it is worse than the whole. The tensors are f32, and are what `output` should be and was.
void judge_channels(Value output, const Tensor& actual, const Tensor& expected, double min_psnr,
                    Judgement& result);

}  // namespace pippin
