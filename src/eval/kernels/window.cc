#include "ir/ops/window.h"

#include <algorithm>
#include <cmath>

#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"

namespace pippin::eval {
namespace {

// A row of window positions at which one element of the kernel lies inside the image.
struct Run {
  int64_t tap;       // In the flattened kernel.
  int64_t position;  // The first, among the flattened window positions.
  int64_t pixel;     // What the tap covers there, in the flattened image.
  int64_t length;
  int64_t position_step, pixel_step;
};

Ints spatial(const Tensor& tensor) { return {tensor.shape().begin() + 2, tensor.shape().end()}; }

// On each axis, pixel = position * stride + tap * dilation - pad. Runs are in order of tap.
std::vector<Run> window_runs(const Window& window, const Ints& kernel, const Ints& positions,
                             const Ints& image) {
  const Ints tap_strides = dense_strides(kernel);
  const Ints position_strides = dense_strides(positions), image_strides = dense_strides(image);
  std::vector<Run> runs;
  Ints counts(window.rank()), pixel_strides(window.rank());
  for (int64_t tap = 0, taps = element_count(kernel); tap < taps; ++tap) {
    int64_t position = 0, pixel = 0;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t stride = window.strides[axis];
      const int64_t shift = tap / tap_strides[axis] % kernel[axis] * window.dilations[axis] -
                            window.pads_before[axis].value();
      const int64_t first = std::max<int64_t>(0, ceil_div(-shift, stride));
      const int64_t end = std::min(positions[axis], ceil_div(image[axis] - shift, stride));
      counts[axis] = std::max<int64_t>(0, end - first);
      if (counts[axis] == 0) continue;
      position += first * position_strides[axis];
      pixel += (first * stride + shift) * image_strides[axis];
      pixel_strides[axis] = counts[axis] > 1 ? stride * image_strides[axis] : 0;
    }
    for (Rows row(counts, {position_strides, pixel_strides}); row; row.next()) {
      runs.push_back({tap, position + row.offset[0], pixel + row.offset[1], row.length, row.step[0],
                      row.step[1]});
    }
  }
  return runs;
}

// Calls visit(tap, position, pixel) wherever the kernel meets the image.
template <class Visit>
void for_each_overlap(const std::vector<Run>& runs, Visit visit) {
  for (const Run& run : runs) {
    for (int64_t i = 0; i < run.length; ++i) {
      visit(run.tap, run.position + i * run.position_step, run.pixel + i * run.pixel_step);
    }
  }
}

// The two differ only in which side is the image, and in the order of the weight's channel axes.
template <class ConvOp>
void convolve(const ConvOp& op, const Tensor& x, const Tensor& weight, const Tensor& bias,
              Tensor& y) {
  constexpr bool kTransposed = std::is_same_v<ConvOp, ConvTranspose>;
  const std::vector<Run> runs = window_runs(
      op.window, spatial(weight), spatial(kTransposed ? x : y), spatial(kTransposed ? y : x));
  const int64_t in_channels = x.shape()[1], out_channels = y.shape()[1];
  const int64_t group_in = in_channels / op.groups, group_out = out_channels / op.groups;
  const int64_t in_plane = element_count(spatial(x)), out_plane = element_count(spatial(y));
  const int64_t taps = element_count(spatial(weight));

  const Elements<double> in(x), weights(weight), biases(bias);
  const Result<double> out(y);
  for (int64_t plane = 0; plane < y.size() / out_plane; ++plane) {
    const int64_t n = plane / out_channels, to = plane % out_channels;
    double* result = out + plane * out_plane;
    std::fill_n(result, out_plane, biases[to]);
    for (int64_t member = 0; member < group_in; ++member) {
      const int64_t from = to / group_out * group_in + member;
      const double* source = in + (n * in_channels + from) * in_plane;
      const double* kernel =
          weights +
          (kTransposed ? from * group_out + to % group_out : to * group_in + member) * taps;
      for_each_overlap(runs, [=](int64_t tap, int64_t position, int64_t pixel) {
        result[kTransposed ? pixel : position] +=
            kernel[tap] * source[kTransposed ? position : pixel];
      });
    }
  }
}

// What each window's average divides by.
Ints window_sizes(const Pool& op, const Ints& positions, Ints image) {
  Window window = op.window;
  if (op.count_padding) {
    for (int axis = 0; axis < window.rank(); ++axis) {
      image[axis] += window.pads_before[axis].value() + window.pads_after[axis].value();
      window.pads_before[axis] = 0;
    }
  }
  Ints sizes(element_count(positions), 0);
  for_each_overlap(window_runs(window, op.kernel, positions, image),
                   [&](int64_t, int64_t position, int64_t) { ++sizes[position]; });
  return sizes;
}

void pool(const Pool& op, const Tensor& x, Tensor& y) {
  const std::vector<Run> runs = window_runs(op.window, op.kernel, spatial(y), spatial(x));
  const int64_t in_plane = element_count(spatial(x)), out_plane = element_count(spatial(y));
  const Ints sizes =
      op.kind == PoolKind::kAverage ? window_sizes(op, spatial(y), spatial(x)) : Ints();

  const Elements<double> in(x);
  const Result<double> out(y);
  Ints best;
  for (int64_t plane = 0; plane < y.size() / out_plane; ++plane) {
    const double* source = in + plane * in_plane;
    double* result = out + plane * out_plane;
    if (op.kind == PoolKind::kAverage) {
      std::fill_n(result, out_plane, 0);
      for_each_overlap(runs,
                       [=](int64_t, int64_t at, int64_t pixel) { result[at] += source[pixel]; });
      for (int64_t at = 0; at < out_plane; ++at) result[at] /= std::max<int64_t>(sizes[at], 1);
      continue;
    }
    best.assign(out_plane, -1);  // It stays so for a window that lies wholly in the padding.
    for_each_overlap(runs, [&](int64_t, int64_t at, int64_t pixel) {
      if (best[at] < 0 || above(source[pixel], source[best[at]])) best[at] = pixel;
    });
    for (int64_t at = 0; at < out_plane; ++at) {
      const double maximum = best[at] < 0 ? -INFINITY : source[best[at]];
      result[at] = op.kind == PoolKind::kMax ? maximum : best[at];
    }
  }
}

}  // namespace

void add_window_kernels(KernelTable& table) {
  table.add<convolve<Conv>>();
  table.add<convolve<ConvTranspose>>();
  table.add<pool>();
}

}  // namespace pippin::eval
