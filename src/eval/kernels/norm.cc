#include "ir/ops/norm.h"

#include <cmath>
#include <utility>

#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"

namespace pippin::eval {
namespace {

void softmax(const Softmax& op, const Tensor& x, Tensor& y) {
  const AroundAxis axis(x.shape(), op.axis);
  const Elements<double> in(x);
  const Result<double> out(y);
  for (int64_t lane = 0; lane < axis.lane_count(); ++lane) {
    const int64_t begin = axis.at(lane, 0), end = axis.at(lane, axis.size);
    double peak = -INFINITY;
    for (int64_t i = begin; i < end; i += axis.inner) peak = larger(peak, in[i]);
    // The peak's own term is 1, and is left out so that it cannot swallow tiny ones.
    double others = 0;
    bool is_peak_passed = false;
    for (int64_t i = begin; i < end; i += axis.inner) {
      if (in[i] - peak == 0 && !std::exchange(is_peak_passed, true)) continue;
      others += std::exp(in[i] - peak);
    }
    for (int64_t i = begin; i < end; i += axis.inner) {
      out[i] = op.kind == SoftmaxKind::kSoftmax ? std::exp(in[i] - peak) / (1 + others)
                                                : in[i] - peak - std::log1p(others);
    }
  }
}

void layer_norm(const LayerNorm& op, const Tensor& x, const Tensor& scale, const Tensor& bias,
                Tensor& y) {
  const int64_t size = count_between(x.shape(), op.axis, x.rank());
  const int scale_step = scale.rank() > 0, bias_step = bias.rank() > 0;
  const Elements<double> in(x), scales(scale), biases(bias);
  const Result<double> out(y);
  for (int64_t first = 0; first < x.size(); first += size) {
    const std::span<const double> row(in + first, size);
    double mean = 0, variance = 0;
    for (const double value : row) mean += value;
    mean /= size;
    for (const double value : row) variance += (value - mean) * (value - mean);
    const double deviation = std::sqrt(variance / size + op.epsilon);
    for (int64_t i = 0; i < size; ++i) {
      out[first + i] = (row[i] - mean) / deviation * scales[i * scale_step] + biases[i * bias_step];
    }
  }
}

}  // namespace

void add_norm_kernels(KernelTable& table) {
  table.add<softmax>();
  table.add<layer_norm>();
}

}  // namespace pippin::eval
