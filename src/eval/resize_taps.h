// What Resize reads along one axis. Every back end starts from these, so that they all agree.
#pragma once

#include <optional>
#include <string>

#include "ir/ops/resample.h"

namespace pippin::eval {

// Result position i is the sum, for t in [i * width, (i + 1) * width), of
// weights[t] * source[indices[t]].
struct ResizeTaps {
  int64_t width = 1;  // 1 for nearest, 2 for linear, 4 for cubic; more when antialiasing.
  Ints indices;       // All inside the axis.
  Floats weights;
};

// Whether `op` resamples `axis`, which goes from `from` elements to `to`.
bool resamples_axis(const Resize& op, int axis, int64_t from, int64_t to);

// Why `op` cannot take an axis from `from` elements to `to`, or nothing if it can.
std::optional<std::string> find_resize_fault(const Resize& op, int axis, int64_t from, int64_t to);

// Throws on such a fault. For an axis that is not resampled: one tap each, which copies.
ResizeTaps resize_taps(const Resize& op, int axis, int64_t from, int64_t to);

// The weight of a sample `distance` away, in linear or cubic interpolation.
double interpolation_weight(Interpolation mode, double distance, double cubic_a);

}  // namespace pippin::eval
