// Ops that move elements without looking at them. They take every element type.
#pragma once

#include "ir/op.h"

namespace pippin {

// The shape is explicit: importers resolve -1 and 0.
struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;
  static void fields(auto& op, auto&& visit) { visit("shape", op.shape); }
  TensorType infer(const TensorType& x) const;
};

// Axis i of the result is axis perm[i] of x.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Ints perm;
  static void fields(auto& op, auto&& visit) { visit("perm", op.perm); }
  TensorType infer(const TensorType& x) const;
};

// Repeats axes of size 1, and adds leading axes, to give exactly `shape`.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;
  static void fields(auto& op, auto&& visit) { visit("shape", op.shape); }
  TensorType infer(const TensorType& x) const;
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int axis = 0;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis); }
  TensorType infer(TypeSpan parts) const;
};

// On every axis, elements start, start + step, ..., `size` of them, all inside x: importers clamp.
// A step may be negative.
struct Slice {
  static constexpr std::string_view kName = "slice";
  Shape starts;
  Shape sizes;
  Ints steps;
  static void fields(auto& op, auto&& visit) {
    visit("starts", op.starts), visit("sizes", op.sizes), visit("steps", op.steps);
  }
  TensorType infer(const TensorType& x) const;
};

// x, with the slice that has the shape of `update` replaced by it.
struct SliceUpdate {
  static constexpr std::string_view kName = "slice_update";
  Shape starts;
  Ints steps;
  static void fields(auto& op, auto&& visit) {
    visit("starts", op.starts), visit("steps", op.steps);
  }
  TensorType infer(const TensorType& x, const TensorType& update) const;
};

// Reflect leaves out the edge element, and like wrap repeats if the pad is longer than the axis.
enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };
EnumNames enum_names(PadMode);

// One amount per axis on each side, none negative. `value` is a scalar, used by constant mode.
struct Pad {
  static constexpr std::string_view kName = "pad";
  Shape before;
  Shape after;
  PadMode mode = PadMode::kConstant;
  static void fields(auto& op, auto&& visit) {
    visit("before", op.before), visit("after", op.after), visit("mode", op.mode);
  }
  TensorType infer(const TensorType& x, const TensorType& value) const;
};

}  // namespace pippin
