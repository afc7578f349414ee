#include "ir/ops/window.h"

#include "ir/limits.h"
#include "ir/ops/checks.h"

namespace pippin {
namespace {

void check_window(const Window& window, const TensorType& x, const Shape& kernel) {
  require_float(x);
  const int rank = x.rank() - 2;
  require(1 <= rank && rank <= 3, "the input must be [batch, channels, 1 to 3 axes], not {}", x);
  require_per_axis(kernel.size(), rank, "kernel sizes");
  require_per_axis(window.strides.size(), rank, "strides");
  require_per_axis(window.dilations.size(), rank, "dilations");
  require_per_axis(window.pads_before.size(), rank, "leading pads");
  require_per_axis(window.pads_after.size(), rank, "trailing pads");
  for (int i = 0; i < rank; ++i) {
    require(kernel[i].upper_bound() > 0 && window.strides[i] > 0 && window.dilations[i] > 0,
            "kernel {}, strides {} and dilations {} must be positive", kernel, window.strides,
            window.dilations);
    for (const Dim& size : Shape{kernel[i], window.strides[i], window.dilations[i],
                                 window.pads_before[i], window.pads_after[i]}) {
      require(size.lower_bound() <= INT32_MAX && size.upper_bound() >= -INT32_MAX,
              "its window has a size, stride, dilation or pad of {}; the limit is {}", size,
              INT32_MAX);
    }
  }
}

// Kernels count positions in the padded input, and visit all of a window however little of it
// covers the input.
void check_overhang(const Window& window, const TensorType& x, const Shape& kernel) {
  constexpr double kMaxOverhang = 1 << 16;
  const auto least = [](const Dim& size) { return std::max<double>(size.lower_bound(), 1); };
  double padded = least(x.shape[0]) * least(x.shape[1]), overhang = 1;
  for (int i = 0; i < window.rank(); ++i) {
    const Dim& size = x.shape[2 + i];
    padded *= least(window.pads_before[i] + size + window.pads_after[i]);
    overhang *= std::max(least(kernel[i]) / std::max<double>(size.upper_bound(), 1), 1.0);
  }
  require(padded <= kMaxTensorElements, "with pads {} and {}, {} has too many elements",
          window.pads_before, window.pads_after, x);
  require(overhang <= kMaxOverhang, "kernel {} is over {} times as large as the input {}", kernel,
          kMaxOverhang, x);
}

Dim reach(const Window& window, const Shape& kernel, int i) {
  return (kernel[i] - 1) * window.dilations[i] + 1;
}

// How many places the window has on each spatial axis.
Shape window_positions(const Window& window, const TensorType& x, const Shape& kernel,
                       bool ceil_mode) {
  check_window(window, x, kernel);
  check_overhang(window, x, kernel);
  Shape positions;
  for (int i = 0; i < window.rank(); ++i) {
    require(window.pads_before[i].upper_bound() >= 0 && window.pads_after[i].upper_bound() >= 0,
            "pads {} and {} must not be negative", window.pads_before, window.pads_after);
    const Dim input_end = window.pads_before[i] + x.shape[2 + i];
    const Dim slack = input_end + window.pads_after[i] - reach(window, kernel, i);
    const Dim stride = window.strides[i];
    const Dim count = ceil_mode ? min(ceil_div(slack, stride) + 1, ceil_div(input_end, stride))
                                : floor_div(slack, stride) + 1;
    require(count.upper_bound() > 0,
            "axis {} of {} is too small for a window that spans {}\n  help: use a larger input",
            2 + i, x, reach(window, kernel, i));
    positions.push_back(count);
  }
  return positions;
}

void check_weights(const TensorType& x, const TensorType& weight, const TensorType& bias,
                   int64_t groups) {
  require_same_dtype(x, weight);
  require_same_dtype(x, bias);
  require(x.rank() >= 3 && weight.rank() == x.rank(), "input {} does not fit weight {}", x, weight);
  require(groups > 0 && may_equal(floor_mod(weight.shape[0], groups), 0),
          "weight {} does not divide into {} groups", weight, groups);
}

void check_channels(const TensorType& x, const TensorType& weight, const Dim& channels) {
  require(may_equal(x.shape[1], channels), "input {} has {} channels, but weight {} takes {}", x,
          x.shape[1], weight, channels);
}

}  // namespace

EnumNames enum_names(PoolKind) {
  static constexpr std::string_view kNames[] = {"max_pool", "average_pool", "max_pool_index"};
  return kNames;
}

Window Window::unit(int spatial_rank) {
  PIPPIN_CHECK(spatial_rank >= 0);
  return {Ints(spatial_rank, 1), Ints(spatial_rank, 1), Shape(spatial_rank, 0),
          Shape(spatial_rank, 0)};
}

TensorType Conv::infer(const TensorType& x, const TensorType& weight,
                       const TensorType& bias) const {
  check_weights(x, weight, bias, groups);
  check_channels(x, weight, weight.shape[1] * groups);
  require_shape(bias, {weight.shape[0]}, "the bias");
  return {x.dtype, concat({x.shape[0], weight.shape[0]},
                          window_positions(window, x, weight.shape.from(2), false))};
}

TensorType ConvTranspose::infer(const TensorType& x, const TensorType& weight,
                                const TensorType& bias) const {
  check_weights(x, weight, bias, groups);
  check_channels(x, weight, weight.shape[0]);
  const Shape kernel = weight.shape.from(2);
  check_window(window, x, kernel);
  Shape shape{x.shape[0], weight.shape[1] * groups};
  require_shape(bias, {shape[1]}, "the bias");
  for (int i = 0; i < window.rank(); ++i) {
    shape.push_back((x.shape[2 + i] - 1) * window.strides[i] + reach(window, kernel, i) -
                    window.pads_before[i] - window.pads_after[i]);
  }
  check_overhang(window, {x.dtype, shape}, kernel);
  return {x.dtype, shape};
}

TensorType Pool::infer(const TensorType& x) const {
  const Shape positions = window_positions(window, x, kernel, ceil_mode);
  return {kind == PoolKind::kMaxIndex ? DType::kI64 : x.dtype,
          concat(x.shape.before(2), positions)};
}

}  // namespace pippin
