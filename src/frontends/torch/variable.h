// PyTorch's tensors can be written to, and can be views of one another; the IR's values cannot.
#pragma once

#include <memory>
#include <optional>

#include "ir/builder.h"

namespace pippin::torch {

// How PyTorch lays a tensor out, in elements. This decides whether `reshape` aliases or copies, and
// what `as_strided` reads.
struct Layout {
  Shape sizes;
  Shape strides;
  Dim offset;

  static Layout dense(Shape sizes, const Ints& order);
  bool operator==(const Layout&) const = default;

  // Whether the elements lie side by side, with the axes in this order, outermost first.
  bool is_dense(const Ints& order) const;
  // The order in which the axes lie, if there is one that leaves no gaps.
  std::optional<Ints> dense_order() const;
  bool can_be_viewed_as(const Shape& shape) const;
};

// A handle to a tensor whose value changes as the program runs. A write to a view is carried back
// to the tensor that owns the memory, and the other views of it are computed again when next read.
class Variable {
 public:
  explicit Variable(Value value);

  // `op` is a Reshape, Transpose, Slice or Broadcast, or a Gather of `positions` from a vector.
  Variable view(Builder& b, const Op& op, Value positions = {}) const;
  Variable reshaped(Builder& b, Shape shape) const;
  Variable transposed(Builder& b, Ints perm) const;

  Value read(Builder& b) const;
  void write(Builder& b, Value value) const;  // Casts and broadcasts it.

  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return shape().rank(); }

  Variable owner() const;
  void freeze() const;       // Refuses later writes, through any view.
  bool was_written() const;  // Through any view.

  // As the file records it. Without a record, a tensor counts as contiguous.
  Layout layout() const;
  void record_layout(Layout layout) const;  // The first record stands.

 private:
  struct State;
  explicit Variable(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace pippin::torch
