#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"
#include "ir/dim.h"

namespace pippin {

// One Dim per axis. Also holds per-axis amounts such as pads and slice starts.
// Beware that Shape{2, 3} is two dims, whereas Shape(2, 3) is 3 twice.
struct Shape : std::vector<Dim> {
  using vector::vector;
  Shape(const Ints& sizes) : vector(sizes.begin(), sizes.end()) {}

  int rank() const { return static_cast<int>(size()); }
  bool is_static() const;
  Ints to_ints() const;  // Must be static.
  Dim element_count() const;

  Shape from(int axis) const;    // Axes [axis, rank).
  Shape before(int axis) const;  // Axes [0, axis).
  Shape with(int axis, const Dim& size) const;
  Shape without(int axis) const;
  Shape inserting(int axis, const Dim& size) const;
  Shape substitute(const Bindings& bindings) const;
};

Shape concat(Shape head, const Shape& tail);
bool may_equal(const Shape& a, const Shape& b);
std::string to_string(const Shape& shape);  // "[n,3]"

// NumPy's rule. Throws only if the shapes provably do not broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return shape.rank(); }
  bool operator==(const TensorType&) const = default;
};
using Types = std::vector<TensorType>;

TensorType type_of(const Tensor& tensor);
std::string to_string(const TensorType& type);  // "f32[n,3]"

// Binds the symbols of `declared` so that it becomes `actual`. Returns false if no values within
// their bounds do. An axis that cannot be solved yet is passed over: call again once it can.
bool unify(const Shape& declared, const Shape& actual, Bindings& bindings);

}  // namespace pippin
