// Windows over one or two spatial axes, both seen as two.
#pragma once

#include <algorithm>

#include "ir/ops/window.h"
#include "runtime/cpu/planner.h"

namespace pippin::cpu {

// How a window moves along one axis.
struct WindowAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // Before the first element.
  int64_t in_size = 1;
  int64_t out_size = 1;

  bool is_trivial() const { return taps == 1 && pad == 0 && in_size == 1 && out_size == 1; }
  int64_t span() const { return (taps - 1) * dilation + 1; }
  int64_t position(int64_t out, int64_t tap) const { return out * stride + tap * dilation - pad; }
};

struct ImageWindow {
  WindowAxis y, x;

  // For a convolution or pooling node of rank 3 or 4.
  ImageWindow(Node node, const Window& window, const Ints& kernel);
};

// Cuts long lines, such as sound has, into pieces that fit the cache and that threads can share.
struct LinePieces {
  struct Piece {
    int64_t line, first, pixels;
  };

  int64_t width;
  int64_t pixels;  // In each piece but the last of a line.
  int64_t count;   // In a line.

  LinePieces(int64_t width, int64_t channels)
      : width(width),
        pixels(round_up(std::max<int64_t>(32, 8192 / channels), 8)),
        count(ceil_div(width, pixels)) {}

  Piece operator[](int64_t index) const {
    const int64_t first = index % count * pixels;
    return {index / count, first, std::min(pixels, width - first)};
  }
};

inline Ints kernel_shape(Value weight) { return weight.shape().from(2).to_ints(); }

// [batch, channels, spatial...] as [batch, spatial..., channels], with adjacent channels.
View channels_last_view(Planner& planner, Value value);

// The same, as [batch, height, width, channels].
View image_view(Planner& planner, Value value);

}  // namespace pippin::cpu
