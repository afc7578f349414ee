#include "ir/compose/layers.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"
#include "ir/compose/arithmetic.h"
#include "ir/compose/half.h"
#include "ir/compose/shapes.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"

namespace pippin {
namespace {

void require_channels(Value x) {
  require(x.rank() >= 2, "the input must be [batch, channels, ...], not {}", x.type());
}

// x * scale + bias, with per-channel operands that may be absent.
Value per_channel_affine(Builder& b, Value x, Value scale, Value bias) {
  const auto spread = [&](Value vector) {
    return along_axis(b, b.cast(vector, x.dtype()), 1, x.rank());
  };
  if (scale) x = Term{b, x} * spread(scale);
  if (bias) x = Term{b, x} + spread(bias);
  return x;
}

// Whether `factors` are constant, and each keeps all the digits of a 16-bit float.
bool are_normal_halves(Value factors) {
  if (!factors.constant()) return false;
  const Tensor wide = factors.constant()->cast(DType::kF64);
  return std::ranges::all_of(wide.data<double>(), [](double factor) {
    return factor == 0 || (0x1p-14 <= std::abs(factor) && std::abs(factor) <= Half::kMax);
  });
}

}  // namespace

Value reduce(Builder& b, ReduceKind kind, Value x, const Ints& axes, bool keep_dims) {
  Ints sorted;
  for (const int64_t axis : axes) sorted.push_back(normalize_axis(axis, x.rank()));
  std::sort(sorted.begin(), sorted.end());
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted.empty() ? x : b.add(Reduce{kind, sorted, keep_dims}, x);
}

Value log_sum_exp(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  if (is_half(x.dtype())) return b.cast(log_sum_exp(b, widen({b, x}), axes, keep_dims), x.dtype());
  // Subtracting the maximum keeps exp in range; an infinite maximum would turn that into NaN.
  const Term peak{b, reduce(b, ReduceKind::kMax, x, axes, true)};
  const Term shift = peak.apply(UnaryKind::kIsInf).select(peak.number(0), peak);
  const Term terms = (Term{b, x} - shift).apply(UnaryKind::kExp);
  const Term sum{b, reduce(b, ReduceKind::kSum, terms, axes, keep_dims)};
  return sum.apply(UnaryKind::kLog) + b.reshape(shift, sum.value.shape());
}

Value matmul(Builder& b, Value left, Value right) {
  require(left.rank() > 0 && right.rank() > 0, "cannot multiply {} by {} as matrices", left.type(),
          right.type());
  Ints vector_axes;
  if (left.rank() == 1) {
    left = unsqueeze(b, left, {0});
    vector_axes.push_back(-2);
  }
  if (right.rank() == 1) {
    right = unsqueeze(b, right, {1});
    vector_axes.push_back(-1);
  }
  return squeeze(b, b.add(MatMul{}, left, right), vector_axes);
}

Value conv(Builder& b, const Conv& op, Value x, Value weight, Value bias) {
  return b.add(op, x, weight, bias ? bias : b.full({weight.dim(0)}, 0, x.dtype()));
}

Value conv_transpose(Builder& b, const ConvTranspose& op, Value x, Value weight, Value bias) {
  return b.add(op, x, weight, bias ? bias : b.full({weight.dim(1) * op.groups}, 0, x.dtype()));
}

void set_same_padding(Window& window, const Shape& x, const Shape& kernel, bool extra_first) {
  const int rank = window.rank();
  require(x.rank() >= rank && kernel.rank() == rank && std::ssize(window.dilations) == rank,
          "kernel {}, strides {} and dilations {} do not fit input {}", kernel, window.strides,
          window.dilations, x);
  window.pads_before.clear();
  window.pads_after.clear();
  for (int i = 0; i < rank; ++i) {
    const Dim& size = x[x.rank() - rank + i];
    const Dim stride = window.strides[i];
    const Dim reach = (kernel[i] - 1) * window.dilations[i] + 1;
    const Dim total = max((ceil_div(size, stride) - 1) * stride + reach - size, 0);
    const Dim half = floor_div(total, 2);
    window.pads_before.push_back(extra_first ? total - half : half);
    window.pads_after.push_back(extra_first ? half : total - half);
  }
}

Value batch_norm(Builder& b, Value x, Value scale, Value bias, Value mean, Value variance,
                 float epsilon) {
  require_channels(x);
  const DType wide = x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  const auto widen = [&](Value vector) { return Term{b, vector}.cast(wide); };
  const Term deviation = (widen(variance) + epsilon).apply(UnaryKind::kSqrt);
  const Term factor = scale ? widen(scale) / deviation : 1.0 / deviation;
  // With the mean taken off first nothing cancels, so 16-bit floats need no widening, and the
  // layer can still be folded into a convolution before it.
  if (is_half(x.dtype()) && mean.dtype() == x.dtype() && are_normal_halves(factor)) {
    return per_channel_affine(b, Term{b, x} - along_axis(b, mean, 1, x.rank()), factor, bias);
  }
  const Term shift = widen(mean) * factor;
  const Value y = per_channel_affine(b, b.cast(x, working_type(x.dtype())), factor,
                                     bias ? widen(bias) - shift : -shift);
  return b.cast(y, x.dtype());
}

Value instance_norm(Builder& b, Value x, Value scale, Value bias, float epsilon) {
  require_channels(x);
  if (!scale && !bias) return layer_norm(b, x, 2, {}, {}, epsilon);
  const Value normalized = layer_norm(b, widen({b, x}), 2, {}, {}, epsilon);
  return b.cast(per_channel_affine(b, normalized, scale, bias), x.dtype());
}

Value group_norm(Builder& b, Value x, int64_t groups, Value scale, Value bias, float epsilon) {
  require_channels(x);
  require(groups > 0, "there must be at least one group, not {}", groups);
  const Value grouped = reshape_inferring(b, widen({b, x}), {x.dim(0), groups, -1});
  const Value normalized = b.reshape(layer_norm(b, grouped, 2, {}, {}, epsilon), x.shape());
  return b.cast(per_channel_affine(b, normalized, scale, bias), x.dtype());
}

Value layer_norm(Builder& b, Value x, int axis, Value scale, Value bias, float epsilon) {
  const LayerNorm op{normalize_axis(axis, x.rank()), epsilon};
  const Shape tail = x.shape().from(op.axis);
  // The op takes an operand that varies along the normalised axes alone; any other comes after.
  const auto fits_op = [&](Value operand) { return !operand || operand.rank() <= tail.rank(); };
  const bool inside = fits_op(scale) && fits_op(bias);
  const auto operand = [&](Value given, double neutral) {
    if (!given || !inside) return b.scalar(neutral, x.dtype());
    return given.rank() == 0 || may_equal(given.shape(), tail) ? given : b.broadcast(given, tail);
  };
  const Value op_scale = operand(scale, 1);
  Value result = b.add(op, x, op_scale, operand(bias, 0));
  if (!inside && scale) result = Term{b, result} * scale;
  if (!inside && bias) result = Term{b, result} + bias;
  return result;
}

Value rms_norm(Builder& b, Value x, int axis, Value scale, float epsilon) {
  const Term wide = Term{b, x}.cast(x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  const Ints axes = axis_range(normalize_axis(axis, x.rank()), x.rank());
  const Term mean_square{b, reduce(b, ReduceKind::kMean, wide * wide, axes, true)};
  const Term result = (wide * (mean_square + epsilon).apply(UnaryKind::kRsqrt)).cast(x.dtype());
  return scale ? result * scale : result;
}

Value local_response_norm(Builder& b, Value x, int64_t size, float alpha, float beta, float bias,
                          bool extra_first) {
  require_channels(x);
  Pool mean{PoolKind::kAverage, {size, 1}, Window::unit(2), false, true};
  const Shape planes{x.dim(0), 1, x.dim(1), x.shape().from(2).element_count()};
  set_same_padding(mean.window, planes, mean.kernel, extra_first);
  const Term input = widen({b, x});
  const Term mean_square{b, b.reshape(b.add(mean, b.reshape(input * input, planes)), x.shape())};
  return (input / (mean_square * alpha + bias).apply(BinaryKind::kPow, beta)).cast(x.dtype());
}

}  // namespace pippin
