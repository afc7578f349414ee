// Where a value's elements lie while a plan runs. Transposes, slices, broadcasts and most reshapes
// only make a new view, and a channels-last image is a view whose channel stride is 1.
#pragma once

#include <optional>
#include <vector>

#include "base/dtype.h"
#include "base/ints.h"

namespace pippin::cpu {

// The address of a view's first element.
struct Ref {
  int buffer = -1;
  int64_t byte_offset = 0;
};

// An "order" lists axes from the outermost in memory to the innermost.
struct View {
  int buffer = -1;
  DType dtype = DType::kF32;
  int64_t offset = 0;  // In elements, as are the strides, which may be zero or negative.
  Ints shape;
  Ints strides;

  static View dense(int buffer, DType dtype, Ints shape, const Ints& order);

  bool operator==(const View&) const = default;
  bool defined() const { return buffer >= 0; }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  Ref ref() const { return {buffer, offset * size_of(dtype)}; }

  // By falling stride. Axes of size 1, and repeated ones, keep their places.
  Ints order() const;
  bool is_dense(const Ints& order) const;
  bool is_dense() const { return is_dense(axis_range(0, rank())); }
  bool is_contiguous(int axis) const { return shape[axis] == 1 || strides[axis] == 1; }
  bool repeats() const;  // Whether it is broadcast along some axis.

  View transposed(const Ints& perm) const;
  View sliced(int axis, int64_t start, int64_t size, int64_t step = 1) const;
  View broadcast(const Ints& to) const;
  std::optional<View> reshaped(const Ints& to) const;  // Nothing if that takes a copy.

  // As [all other axes, last axis], with adjacent columns.
  std::optional<View> as_matrix() const;
};

// Loops that visit several views of one shape together: as few as possible, and at least
// `min_count`, outermost first.
struct Loops {
  Ints sizes;
  std::vector<Ints> strides;  // For each view.

  Loops(const std::vector<View>& views, const Ints& order, int min_count);
  int count() const { return static_cast<int>(sizes.size()); }
};

// Turns a flat index over some axes into an offset.
struct Walk {
  Ints sizes;
  Ints strides;

  // Over axes [begin, end) of `view`, merged where possible. There is at least one.
  static Walk over(const View& view, int begin, int end);

  int64_t count() const { return element_count(sizes); }
  int64_t offset(int64_t index) const {
    int64_t total = 0;
    for (size_t axis = sizes.size(); axis-- > 1; index /= sizes[axis]) {
      total += index % sizes[axis] * strides[axis];
    }
    return sizes.empty() ? 0 : total + index * strides[0];
  }

  // The addresses of indices [first, first + count).
  void addresses(const float* base, int64_t first, int64_t count, const float** out) const;
};

// The walk of one view over all loops but the innermost `inner`.
Walk outer_walk(const Loops& loops, int view, int inner);

// 0, 2, 3, ..., 1: the order of a channels-last image.
Ints channels_last(int rank);

}  // namespace pippin::cpu
