#include <algorithm>
#include <cstring>

#include "base/require.h"
#include "base/tensor.h"

namespace pippin {
namespace {

struct Axis {
  int64_t size;
  int64_t source_stride;  // In bytes, as is the next.
  int64_t destination_stride;
};

// Drops unit axes and merges neighbours that move together. At least two axes remain.
std::vector<Axis> merged_axes(const Ints& shape, const Ints& strides, int64_t element_size) {
  const Ints dense = dense_strides(shape);
  std::vector<Axis> axes(2, Axis{1, 0, 0});
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const Axis axis{shape[i], strides[i] * element_size, dense[i] * element_size};
    Axis& outer = axes.back();
    if (outer.source_stride == axis.source_stride * axis.size) {
      outer = {outer.size * axis.size, axis.source_stride, axis.destination_stride};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

// The last two axes go in square tiles, so that a transposition stays in cache on both sides.
template <size_t kSize>
void copy_axes(std::span<const Axis> axes, const std::byte* source, std::byte* destination) {
  const Axis rows = axes[0];
  const Axis columns = axes.back();
  if (axes.size() > 2 || columns.source_stride == kSize) {
    for (int64_t i = 0; i < rows.size; ++i) {
      const std::byte* from = source + i * rows.source_stride;
      std::byte* to = destination + i * rows.destination_stride;
      if (axes.size() > 2) {
        copy_axes<kSize>(axes.subspan(1), from, to);
      } else {
        std::memcpy(to, from, columns.size * kSize);
      }
    }
    return;
  }
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < rows.size; top += kTile) {
    for (int64_t left = 0; left < columns.size; left += kTile) {
      const int64_t right = std::min(columns.size, left + kTile);
      for (int64_t i = top; i < std::min(rows.size, top + kTile); ++i) {
        const std::byte* from = source + i * rows.source_stride;
        std::byte* to = destination + i * rows.destination_stride;
        for (int64_t j = left; j < right; ++j) {
          std::memcpy(to + j * kSize, from + j * columns.source_stride, kSize);
        }
      }
    }
  }
}

bool stays_inside(int64_t count, const Ints& shape, const Ints& strides, int64_t offset) {
  int64_t lowest = offset;
  int64_t highest = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach)) return false;
    int64_t& end = reach < 0 ? lowest : highest;
    if (__builtin_add_overflow(end, reach, &end)) return false;
  }
  return lowest >= 0 && highest < count;
}

}  // namespace

Tensor strided_copy(const Tensor& source, Ints shape, const Ints& strides, int64_t offset) {
  require(shape.size() == strides.size(), "shape {} and strides {} differ in rank", shape, strides);
  if (element_count(shape) == 0) return Tensor::empty(source.dtype(), std::move(shape));
  require(stays_inside(source.size(), shape, strides, offset),
          "shape {} with strides {} and offset {} reaches outside the {} that are stored", shape,
          strides, offset, count_of(source.size(), "element"));
  if (const int bits = source.packed_bits()) {
    const Tensor whole = Tensor::empty(source.stored_dtype(), source.shape());
    source.read(0, source.size(), whole.dtype(), whole.mutable_bytes());
    return strided_copy(whole, std::move(shape), strides, offset)
        .packed(bits)
        .widened(source.dtype());
  }
  const int size = size_of(source.stored_dtype());
  const std::vector<Axis> axes = merged_axes(shape, strides, size);
  const Tensor result = Tensor::empty(source.stored_dtype(), std::move(shape));
  const auto copy = size == 1   ? copy_axes<1>
                    : size == 2 ? copy_axes<2>
                    : size == 4 ? copy_axes<4>
                                : copy_axes<8>;
  copy(axes, source.stored_bytes() + offset * size, result.mutable_bytes());
  return result.widened(source.dtype());
}

Tensor transposed(const Tensor& source, const Ints& perm) {
  PIPPIN_CHECK(std::ssize(perm) == source.rank() && is_permutation(perm));
  return strided_copy(source, permuted(source.shape(), perm),
                      permuted(dense_strides(source.shape()), perm));
}

}  // namespace pippin
