// Gathers and scatters, with ONNX's shapes. Indices are i32 or i64. A negative index counts from
// the end; one that is still out of range stops the run with an error.
#pragma once

#include "ir/op.h"

namespace pippin {

// Replaces `axis` of x with the shape of the indices.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int axis = 0;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis); }
  TensorType infer(const TensorType& x, const TensorType& indices) const;
};

// result[i][j] = x[indices[i][j]][j] for axis 0. On other axes, indices is no larger than x.
struct GatherElements {
  static constexpr std::string_view kName = "gather_elements";
  int axis = 0;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis); }
  TensorType infer(const TensorType& x, const TensorType& indices) const;
};

// The last axis of the indices holds coordinates into x, after its batch axes.
struct GatherNd {
  static constexpr std::string_view kName = "gather_nd";
  int batch_rank = 0;
  static void fields(auto& op, auto&& visit) { visit("batch_rank", op.batch_rank); }
  TensorType infer(const TensorType& x, const TensorType& indices) const;
};

// How an update meets the element that is there. Updates apply in order.
enum class ScatterMode : uint8_t { kReplace, kAdd, kMul, kMin, kMax };
EnumNames enum_names(ScatterMode);

// The inverse of GatherElements.
struct ScatterElements {
  static constexpr std::string_view kName = "scatter_elements";
  int axis = 0;
  ScatterMode mode = ScatterMode::kReplace;
  static void fields(auto& op, auto&& visit) { visit("axis", op.axis), visit("mode", op.mode); }
  TensorType infer(const TensorType& x, const TensorType& indices, const TensorType& updates) const;
};

// The inverse of GatherNd without batch axes.
struct ScatterNd {
  static constexpr std::string_view kName = "scatter_nd";
  ScatterMode mode = ScatterMode::kReplace;
  static void fields(auto& op, auto&& visit) { visit("mode", op.mode); }
  TensorType infer(const TensorType& x, const TensorType& indices, const TensorType& updates) const;
};

// The coordinates of the true elements of a bool tensor, in order, as i64[count, rank].
struct NonZero {
  static constexpr std::string_view kName = "non_zero";
  static constexpr bool kBindsDims = true;
  Dim count;
  static void fields(auto& op, auto&& visit) { visit("count", op.count); }
  TensorType infer(const TensorType& x) const;
};

}  // namespace pippin
