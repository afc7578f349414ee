#include "eval/resize_taps.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"

namespace pippin::eval {
namespace {

// In float, as other runtimes compute it: the rounding decides which neighbour is nearest.
float source_position(Coordinates coordinates, float i, float scale, float from, float to) {
  switch (coordinates) {
    case Coordinates::kHalfPixel: return (i + 0.5f) / scale - 0.5f;
    case Coordinates::kHalfPixelSymmetric:
      return from / 2 * (1 - to / (scale * from)) + (i + 0.5f) / scale - 0.5f;
    case Coordinates::kPytorchHalfPixel: return to > 1 ? (i + 0.5f) / scale - 0.5f : 0;
    case Coordinates::kAlignCorners: return to > 1 ? i * (from - 1) / (to - 1) : 0;
    case Coordinates::kAsymmetric: return i / scale;
    case Coordinates::kTfHalfPixelForNearest: return (i + 0.5f) / scale;
  }
  PIPPIN_UNREACHABLE();
}

double nearest(NearestRounding rounding, double position) {
  switch (rounding) {
    case NearestRounding::kHalfDown: return std::ceil(position - 0.5);
    case NearestRounding::kHalfUp: return std::floor(position + 0.5);
    case NearestRounding::kFloor: return std::floor(position);
    case NearestRounding::kCeil: return std::ceil(position);
  }
  PIPPIN_UNREACHABLE();
}

float scale_along(const Resize& op, int axis, int64_t from, int64_t to) {
  return op.scales.empty() ? static_cast<float>(to) / from : op.scales[axis];
}

}  // namespace

double interpolation_weight(Interpolation mode, double distance, double cubic_a) {
  const double d = std::abs(distance);
  if (mode == Interpolation::kLinear) return std::max(1 - d, 0.0);
  if (d <= 1) return ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1;
  return d < 2 ? (((d - 5) * d + 8) * d - 4) * cubic_a : 0;
}

bool resamples_axis(const Resize& op, int axis, int64_t from, int64_t to) {
  return from != to || (!op.scales.empty() && op.scales[axis] != 1);
}

std::optional<std::string> find_resize_fault(const Resize& op, int axis, int64_t from, int64_t to) {
  if (to == 0 || !resamples_axis(op, axis, from, to)) return std::nullopt;
  if (from <= 0) return format_text("cannot resize axis {}, which is empty, to {}", axis, to);
  const float scale = scale_along(op, axis, from, to);
  if (std::isfinite(scale) && scale * from >= 0.5f && scale * (from + 1) * 2 >= to)
    return std::nullopt;
  return format_text("scale {} cannot take axis {} from {} to {}", scale, axis, from, to);
}

ResizeTaps resize_taps(const Resize& op, int axis, int64_t from, int64_t to) {
  if (to == 0 || !resamples_axis(op, axis, from, to)) return {1, axis_range(0, to), Floats(to, 1)};
  if (const auto fault = find_resize_fault(op, axis, from, to)) throw Error(*fault);
  const float scale = scale_along(op, axis, from, to);

  // Antialiasing stretches the filter over all that one result element covers.
  const double squeeze = op.antialias ? std::min(scale, 1.0f) : 1;
  const double support = op.mode == Interpolation::kCubic ? 2 : 1;
  const auto reach = static_cast<int64_t>(std::ceil(support / squeeze));

  ResizeTaps taps{.width = op.mode == Interpolation::kNearest ? 1 : 2 * reach};
  const auto add_tap = [&](int64_t index, double weight) {
    taps.indices.push_back(std::clamp<int64_t>(index, 0, from - 1));
    taps.weights.push_back(static_cast<float>(weight));
  };
  for (int64_t i = 0; i < to; ++i) {
    const double position = source_position(op.coordinates, i, scale, from, to);
    if (op.mode == Interpolation::kNearest) {
      add_tap(static_cast<int64_t>(nearest(op.rounding, position)), 1.0);
      continue;
    }
    const auto below = static_cast<int64_t>(std::floor(position));
    double total = 0;
    for (int64_t index = below - reach + 1; index <= below + reach; ++index) {
      const bool dropped = op.exclude_outside && (index < 0 || index >= from);
      const double distance = (index - position) * squeeze;
      add_tap(index, dropped ? 0 : interpolation_weight(op.mode, distance, op.cubic_a));
      total += taps.weights.back();
    }
    if ((op.antialias || op.exclude_outside) && total != 0) {
      for (float& weight : std::span(taps.weights).last(taps.width)) weight /= total;
    }
  }
  return taps;
}

}  // namespace pippin::eval
