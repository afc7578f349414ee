#include "ir/ops/checks.h"

namespace pippin {

void require_float(const TensorType& x) { require(is_float(x.dtype), "needs floats, not {}", x); }

void require_number(const TensorType& x) {
  require(x.dtype != DType::kBool, "needs numbers, not {}", x);
}

void require_dtype(const TensorType& x, DType dtype, std::string_view role) {
  require(x.dtype == dtype, "{} must be {}, not {}", role, dtype, x);
}

void require_same_dtype(const TensorType& a, const TensorType& b) {
  require(a.dtype == b.dtype, "{} and {} must have the same element type", a, b);
}

void require_shape(const TensorType& x, const Shape& shape, std::string_view role) {
  require(may_equal(x.shape, shape), "{} is {}, but must have shape {}", role, x, shape);
}

void require_axis(int64_t axis, const TensorType& x) {
  require(0 <= axis && axis < x.rank(), "axis {} is out of range for {}", axis, x);
}

void require_per_axis(size_t entries, int count, std::string_view role) {
  require(entries == static_cast<size_t>(count), "there are {} {}, but {} axes need one each",
          entries, role, count);
}

void require_broadcasts_to(const TensorType& x, const Shape& shape, std::string_view role) {
  const int extra = shape.rank() - x.rank();
  bool fits = extra >= 0;
  for (int axis = 0; fits && axis < x.rank(); ++axis) {
    fits = may_equal(x.shape[axis], 1) || may_equal(x.shape[axis], shape[extra + axis]);
  }
  require(fits, "{} is {}, which does not broadcast to {}", role, x, shape);
}

Dim more_specific(const Dim& a, const Dim& b) { return b.is_static() ? b : a; }

}  // namespace pippin
