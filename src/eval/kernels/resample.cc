#include "ir/ops/resample.h"

#include <algorithm>
#include <cmath>

#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"
#include "eval/resize_taps.h"

namespace pippin::eval {
namespace {

Tensor interpolated(const Tensor& x, int axis, int64_t size, const ResizeTaps& taps) {
  const AroundAxis from(x.shape(), axis);
  Ints shape = x.shape();
  shape[axis] = size;
  Tensor y = Tensor::full(DType::kF64, shape, 0);
  const Elements<double> in(x);
  double* out = y.mutable_data<double>().data();
  for (int64_t outer = 0; outer < from.outer; ++outer) {
    for (int64_t i = 0; i < size; ++i, out += from.inner) {
      for (int64_t tap = i * taps.width; tap < (i + 1) * taps.width; ++tap) {
        const double* source = in + (outer * from.size + taps.indices[tap]) * from.inner;
        for (int64_t j = 0; j < from.inner; ++j) out[j] += taps.weights[tap] * source[j];
      }
    }
  }
  return y;
}

void resize(const Resize& op, const Tensor& x, Tensor& y) {
  Tensor resized = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t from = x.shape()[axis], to = y.shape()[axis];
    if (!resamples_axis(op, axis, from, to)) continue;
    const ResizeTaps taps = resize_taps(op, axis, from, to);
    resized = op.mode == Interpolation::kNearest ? taken_along(resized, axis, taps.indices)
                                                 : interpolated(resized, axis, to, taps);
  }
  copy_elements(resized, y);
}

struct Tap {
  int64_t offset;
  double weight;
};

// The element that stands in for `index`, or -1 if a zero does.
int64_t grid_source(const GridSample& op, int64_t index, int64_t size) {
  if (size == 0) return -1;
  switch (op.outside) {
    case OutsideGrid::kZeros: return 0 <= index && index < size ? index : -1;
    case OutsideGrid::kBorder: return std::clamp<int64_t>(index, 0, size - 1);
    case OutsideGrid::kReflection: {
      if (op.align_corners) return reflect_index(index, size);
      const int64_t phase = wrap_index(index, 2 * size);
      return phase < size ? phase : 2 * size - 1 - phase;
    }
  }
  PIPPIN_UNREACHABLE();
}

// Extends each of `taps` along one more axis.
void extend_taps(const GridSample& op, float coordinate, int64_t size, const std::vector<Tap>& taps,
                 std::vector<Tap>& extended) {
  constexpr double kFarOutside = 1e15;  // Still a valid index.
  constexpr double kCubicA = -0.75;
  const float unbounded =
      op.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  const double position =
      is_nan(unbounded) ? -kFarOutside : std::clamp<double>(unbounded, -kFarOutside, kFarOutside);

  extended.clear();
  const auto add = [&](int64_t index, double weight) {
    const int64_t source = grid_source(op, index, size);
    if (source < 0) return;
    for (const Tap& tap : taps)
      extended.push_back({tap.offset * size + source, tap.weight * weight});
  };
  if (op.mode == Interpolation::kNearest) return add(std::llrint(position), 1);
  const int reach = op.mode == Interpolation::kCubic ? 2 : 1;
  const auto before = static_cast<int64_t>(std::floor(position));
  for (int64_t index = before - reach + 1; index <= before + reach; ++index) {
    add(index, interpolation_weight(op.mode, index - position, kCubicA));
  }
}

void grid_sample(const GridSample& op, const Tensor& x, const Tensor& grid, Tensor& y) {
  const int rank = x.rank() - 2;
  const int64_t batch = y.shape()[0], channels = y.shape()[1];
  const int64_t plane = count_between(x.shape(), 2, x.rank());
  const int64_t points = count_between(y.shape(), 2, y.rank());
  const Elements<double> in(x);
  const Elements<float> coordinates(grid);
  const Result<double> out(y);
  std::vector<Tap> taps, extended;
  for (int64_t n = 0; n < batch; ++n) {
    for (int64_t point = 0; point < points; ++point) {
      const float* coordinate = coordinates + (n * points + point) * rank;
      taps.assign(1, {0, 1});
      for (int axis = 0; axis < rank; ++axis) {
        extend_taps(op, coordinate[rank - 1 - axis], x.shape()[2 + axis], taps, extended);
        taps.swap(extended);
      }
      for (int64_t channel = n * channels; channel < (n + 1) * channels; ++channel) {
        double sum = 0;
        for (const Tap& tap : taps) sum += tap.weight * in[channel * plane + tap.offset];
        out[channel * points + point] = sum;
      }
    }
  }
}

}  // namespace

void add_resample_kernels(KernelTable& table) {
  table.add<resize>();
  table.add<grid_sample>();
}

}  // namespace pippin::eval
