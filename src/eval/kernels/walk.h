// Walking over tensors and moving their elements, whatever their type.
#pragma once

#include <array>
#include <initializer_list>

#include "base/tensor.h"

namespace pippin::eval {

// Walks a shape in row-major order, a row at a time, through up to four strided operands. Axes are
// merged where they can be, so rows are as long as possible.
//
//   for (Rows row(shape, {a_strides}); row; row.next())
//     for (int64_t i = 0; i < row.length; ++i) y[row.position + i] = a[row.at(0, i)];
class Rows {
 public:
  Rows(const Ints& shape, std::initializer_list<Ints> strides);

  explicit operator bool() const { return position < size_; }
  void next();
  int64_t at(int operand, int64_t i) const { return offset[operand] + i * step[operand]; }

  using PerOperand = std::array<int64_t, 4>;
  int64_t position = 0;  // Of the row's first element, in a dense tensor of the walked shape.
  int64_t length = 1;
  PerOperand offset = {};
  PerOperand step = {};

 private:
  struct Axis {
    int64_t size;
    PerOperand stride;
    int64_t index;
  };

  int64_t size_;
  std::array<Axis, kMaxRank> outer_;  // Innermost first.
  int outer_rank_ = 0;
};

// The strides that read a dense tensor of shape `from` as if it were broadcast to `to`.
Ints broadcast_strides(const Ints& from, const Ints& to);

// The offset of each element of `shape` under `strides`, in row-major order.
Ints strided_offsets(const Ints& shape, const Ints& strides);

// The number of elements in axes [begin, end).
int64_t count_between(const Ints& shape, int begin, int end);

// A shape seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Ints& shape, int axis);

  // A lane is the `size` elements, `inner` apart, that differ only in their index on the axis.
  int64_t lane_count() const { return outer * inner; }
  int64_t at(int64_t lane, int64_t i) const {
    return (lane / inner * size + i) * inner + lane % inner;
  }

  int64_t outer, size, inner;
};

// Part of a tensor: its element i is tensor[offset + sum(i * strides)].
struct Strided {
  const Tensor& tensor;
  Ints strides;
  int64_t offset = 0;
};
Strided whole(const Tensor& tensor);

void copy_strided(const Ints& shape, const Strided& from, const Strided& to);
void copy_elements(const Tensor& from, Tensor& to);

// Hands over a result whose size the data decided, into the caller's tensor if that fits.
void deliver(const Tensor& found, Tensor& result);

// Fills `to` with the runs of `length` elements that start at `offsets`.
void copy_runs(const Tensor& from, const Ints& offsets, int64_t length, Tensor& to);

// Fills `to` with the slices of `from` that lie at `indices` on `axis`.
void take_along(const Tensor& from, int axis, const Ints& indices, Tensor& to);
Tensor taken_along(const Tensor& from, int axis, const Ints& indices);

// Where an index outside [0, size) lands if the axis is mirrored about its first and last elements.
int64_t reflect_index(int64_t index, int64_t size);
int64_t wrap_index(int64_t index, int64_t size);

}  // namespace pippin::eval
