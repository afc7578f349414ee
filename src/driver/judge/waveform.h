// PSNR suits sound badly. One loud click sets a peak under which plain hiss passes, while a drift
// in phase that no one could hear fails.
#pragma once

#include "driver/judge/judge.h"

namespace pippin {

// Whether this f32 tensor is a few long rows that swing smoothly about zero.
bool is_waveform(const Tensor& tensor);

// The figure is the level of the short-time spectrum over that of the error in its magnitudes.
void judge_waveform(const Tensor& actual, const Tensor& expected, double min_psnr,
                    Judgement& result);

}  // namespace pippin
