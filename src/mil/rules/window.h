#pragma once

#include <vector>

#include "mil/rules/dataflow.h"

namespace pippin::mil::rules {

// How a convolution or a pool moves along one spatial axis.
struct WindowAxis {
  int64_t input = 0;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  int64_t travel() const { return input + pad_before + pad_after - span(); }
  int64_t outputs() const { return floor_div(travel(), stride) + 1; }
};

// One for each spatial axis; none if a size is unknown, the padding is "same" or it is malformed.
inline std::vector<WindowAxis> window_axes(const Step& step) {
  const std::string_view padding = step["pad_type"].text();
  if (padding.starts_with("same")) return {};
  const Value& pad = step[padding == "custom" ? "pad" : ""];
  std::vector<WindowAxis> axes;
  for (int i = 0; i + 2 < step["x"].rank(); ++i) {
    const WindowAxis& axis = axes.emplace_back(
        WindowAxis{.input = step["x"].dim(i + 2),
                   .kernel = step["kernel_sizes"].int_at(i, step["weight"].dim(i + 2)),
                   .stride = step["strides"].int_at(i, 1),
                   .dilation = step["dilations"].int_at(i, 1),
                   .pad_before = pad.int_at(2 * i, 0),
                   .pad_after = pad.int_at(2 * i + 1, 0)});
    for (const int64_t size : {axis.input, axis.kernel, axis.stride, axis.dilation}) {
      if (size < 1 || size > INT32_MAX) return {};
    }
  }
  return axes;
}

}  // namespace pippin::mil::rules
