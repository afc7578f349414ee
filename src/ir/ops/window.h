// Sliding windows over float tensors laid out [batch, channels, one to three spatial axes].
#pragma once

#include "ir/op.h"

namespace pippin {

// How a window moves: one entry per spatial axis.
struct Window {
  Ints strides;
  Ints dilations;
  Shape pads_before;
  Shape pads_after;

  static Window unit(int spatial_rank);  // Strides and dilations of 1, and no padding.
  int rank() const { return static_cast<int>(strides.size()); }
  static void fields(auto& window, auto&& visit) {
    visit("strides", window.strides), visit("dilations", window.dilations);
    visit("pads_before", window.pads_before), visit("pads_after", window.pads_after);
  }
};

// Inputs: x, weight [out channels, in channels / groups, kernel...], bias [out channels].
struct Conv {
  static constexpr std::string_view kName = "conv";
  Window window;
  int64_t groups = 1;
  static void fields(auto& op, auto&& visit) {
    Window::fields(op.window, visit), visit("groups", op.groups);
  }
  TensorType infer(const TensorType& x, const TensorType& weight, const TensorType& bias) const;
};

// Inputs: x, weight [in channels, out channels / groups, kernel...], bias [out channels].
// Pads crop the full result. A negative pad extends it with zeros before the bias is added, which
// is how output padding is expressed.
struct ConvTranspose {
  static constexpr std::string_view kName = "conv_transpose";
  Window window;
  int64_t groups = 1;
  static void fields(auto& op, auto&& visit) {
    Window::fields(op.window, visit), visit("groups", op.groups);
  }
  TensorType infer(const TensorType& x, const TensorType& weight, const TensorType& bias) const;
};

// kMaxIndex gives, as i64, where the first maximum lies in its flattened spatial plane.
enum class PoolKind : uint8_t { kMax, kAverage, kMaxIndex };
EnumNames enum_names(PoolKind);  // "max_pool"

struct Pool {
  static constexpr std::string_view kName = "pool";
  PoolKind kind = PoolKind::kMax;
  Ints kernel;
  Window window;
  // Keeps a last window that overhangs the padding, if it starts before the end of the input.
  bool ceil_mode = false;
  // An average divides by padded elements too, but never by that overhang.
  bool count_padding = false;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("kernel", op.kernel), Window::fields(op.window, visit);
    visit("ceil_mode", op.ceil_mode), visit("count_padding", op.count_padding);
  }
  TensorType infer(const TensorType& x) const;
};

}  // namespace pippin
