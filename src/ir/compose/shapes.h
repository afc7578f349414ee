// Shape and slice operations of source formats, in terms of the IR. Axes may count from the end.
#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/ops/layout.h"

namespace pippin {

// The elements of an integer tensor as Dims: known ones if possible, else symbols bound at run
// time.
Shape read_dims(Builder& b, Value values, int64_t min = 0);

// `target` may hold one -1, which takes what is left.
Value reshape_inferring(Builder& b, Value x, Shape target);
Value flatten(Builder& b, Value x, int first_axis = 0, int last_axis = -1);
Value squeeze(Builder& b, Value x, const Ints& axes);
Value unsqueeze(Builder& b, Value x, const Ints& axes);  // Axes of the result.
Value move_axis(Builder& b, Value x, int from, int to);
Value swap_axes(Builder& b, Value x, int first, int second);

// A vector of per-channel values, shaped to broadcast along `axis` of a tensor of rank `rank`.
Value along_axis(Builder& b, Value vector, int axis, int rank);

// Python's x[start:end:step] on an axis of size `extent`: negative bounds count from the end, and
// all are clamped.
struct SliceRange {
  Dim start;
  Dim size;
  int64_t step = 1;
};
SliceRange clamp_slice(const Dim& extent, const std::optional<Dim>& start,
                       const std::optional<Dim>& end, int64_t step = 1);

Slice whole_slice(const Shape& shape);
Value slice_axis(Builder& b, Value x, int axis, const SliceRange& range);
Value take(Builder& b, Value x, int axis, const Dim& index);  // Drops the axis.
Values split(Builder& b, Value x, int axis, const Shape& sizes);
Value stack(Builder& b, const Values& parts, int axis);
Value flip(Builder& b, Value x, const Ints& axes);
Value tile(Builder& b, Value x, const Shape& repeats);

// Negative amounts crop. Without `value`, constant padding is zero.
Value pad(Builder& b, Value x, const Shape& before, const Shape& after,
          PadMode mode = PadMode::kConstant, Value value = {});

// On [N, C, H, W]. With `channels_first` the channels split as (C, block, block), as in PyTorch's
// pixel shuffle; otherwise as (block, block, C).
Value depth_to_space(Builder& b, Value x, int64_t block, bool channels_first);
Value space_to_depth(Builder& b, Value x, int64_t block, bool channels_first);

// Where x is not zero, as i64[count, rank]. The count is a new symbol.
Value true_positions(Builder& b, Value x);

// Keeps the upper or lower triangle of the last two axes, from diagonal `offset` (an i64 scalar).
Value triangle(Builder& b, Value x, Value offset, bool upper);

}  // namespace pippin
