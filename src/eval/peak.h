#pragma once

#include "base/tensor.h"

namespace pippin {

// The largest magnitude among the finite elements, as f32 holds them. Quick enough for weights.
float finite_peak(const Tensor& tensor);

}  // namespace pippin
