#include "base/ints.h"

#include <algorithm>

#include "base/require.h"

namespace pippin {

std::string to_string(const Ints& values) { return format_text("[{}]", join(values, ",")); }

int64_t element_count(const Ints& shape) {
  // Far beyond any memory, and small enough that byte counts and strides cannot overflow.
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    require(size >= 0, "shape {} has a negative size", shape);
    empty |= size == 0;
    const bool overflow = __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count);
    require(!overflow && count <= kLimit, "shape {} has too many elements", shape);
  }
  return empty ? 0 : count;
}

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

Ints axis_range(int64_t begin, int64_t end) {
  Ints axes;
  for (int64_t axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

bool contains(const Ints& values, int64_t value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

bool is_permutation(const Ints& perm) {
  Ints sorted = perm;
  std::sort(sorted.begin(), sorted.end());
  return sorted == axis_range(0, std::ssize(perm));
}

Ints inverse_permutation(const Ints& perm) {
  Ints inverse(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) inverse[perm[i]] = i;
  return inverse;
}

int normalize_axis(int64_t axis, int rank) {
  require(-rank <= axis && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace pippin
