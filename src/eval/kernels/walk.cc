#include "eval/kernels/walk.h"

#include <cstring>

namespace pippin::eval {
namespace {

template <size_t kSize>
void copy_row(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
              int64_t length) {
  constexpr auto kBytes = static_cast<int64_t>(kSize);
  if (from_step == 1 && to_step == 1) {
    std::memmove(to, from, length * kBytes);
    return;
  }
  for (int64_t i = 0; i < length; ++i) {
    std::memcpy(to + i * to_step * kBytes, from + i * from_step * kBytes, kSize);
  }
}

auto row_copier(int element_size) {
  switch (element_size) {
    case 1: return copy_row<1>;
    case 2: return copy_row<2>;
    case 4: return copy_row<4>;
    default: return copy_row<8>;
  }
}

// A weight in a mapped file may be misaligned, which copying bytes does not mind.
const std::byte* bytes_to_copy(const Tensor& tensor) {
  return tensor.is_stored_as(tensor.dtype()) ? tensor.stored_bytes() : tensor.bytes();
}

}  // namespace

Rows::Rows(const Ints& shape, std::initializer_list<Ints> strides) : size_(element_count(shape)) {
  PIPPIN_CHECK(strides.size() <= step.size() && shape.size() <= outer_.size());
  if (size_ == 0) return;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    PerOperand stride = {};
    for (size_t k = 0; k < strides.size(); ++k) stride[k] = strides.begin()[k][axis];
    if (length == 1) step = stride;

    int64_t& inner_size = outer_rank_ == 0 ? length : outer_[outer_rank_ - 1].size;
    const PerOperand& inner_stride = outer_rank_ == 0 ? step : outer_[outer_rank_ - 1].stride;
    bool continues = true;
    for (size_t k = 0; k < stride.size(); ++k)
      continues &= stride[k] == inner_stride[k] * inner_size;
    if (continues) {
      inner_size *= shape[axis];
    } else {
      outer_[outer_rank_++] = {shape[axis], stride, 0};
    }
  }
}

void Rows::next() {
  position += length;
  for (Axis& axis : std::span(outer_).first(outer_rank_)) {
    const bool wraps = axis.index + 1 == axis.size;
    const int64_t move = wraps ? -axis.index : 1;
    axis.index += move;
    for (size_t k = 0; k < offset.size(); ++k) offset[k] += move * axis.stride[k];
    if (!wraps) return;
  }
}

Ints broadcast_strides(const Ints& from, const Ints& to) {
  Ints strides = dense_strides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Ints strided_offsets(const Ints& shape, const Ints& strides) {
  Ints offsets(element_count(shape));
  for (Rows row(shape, {strides}); row; row.next()) {
    for (int64_t i = 0; i < row.length; ++i) offsets[row.position + i] = row.at(0, i);
  }
  return offsets;
}

int64_t count_between(const Ints& shape, int begin, int end) {
  return element_count(Ints(shape.begin() + begin, shape.begin() + end));
}

AroundAxis::AroundAxis(const Ints& shape, int axis)
    : outer(count_between(shape, 0, axis)),
      size(shape[axis]),
      inner(count_between(shape, axis + 1, static_cast<int>(shape.size()))) {}

Strided whole(const Tensor& tensor) { return {tensor, dense_strides(tensor.shape())}; }

void copy_strided(const Ints& shape, const Strided& from, const Strided& to) {
  const int size = size_of(to.tensor.dtype());
  const auto copy = row_copier(size);
  const std::byte* source = bytes_to_copy(from.tensor);
  std::byte* destination = to.tensor.mutable_bytes();
  for (Rows row(shape, {from.strides, to.strides}); row; row.next()) {
    copy(source + (from.offset + row.offset[0]) * size, row.step[0],
         destination + (to.offset + row.offset[1]) * size, row.step[1], row.length);
  }
}

void copy_elements(const Tensor& from, Tensor& to) {
  if (to.size() == 0 || from.stored_bytes() == to.stored_bytes()) return;
  from.read(0, to.size(), to.dtype(), to.mutable_bytes());
}

void deliver(const Tensor& found, Tensor& result) {
  if (result.defined() && result.shape() == found.shape()) {
    copy_elements(found, result);
  } else {
    result = found;
  }
}

void copy_runs(const Tensor& from, const Ints& offsets, int64_t length, Tensor& to) {
  const int size = size_of(to.dtype());
  const std::byte* source = bytes_to_copy(from);
  std::byte* destination = to.mutable_bytes();
  for (const int64_t offset : offsets) {
    std::memcpy(destination, source + offset * size, length * size);
    destination += length * size;
  }
}

void take_along(const Tensor& from, int axis, const Ints& indices, Tensor& to) {
  if (to.size() == 0) return;
  const AroundAxis around(from.shape(), axis);
  const int64_t run = around.inner * size_of(to.dtype());
  const std::byte* source = bytes_to_copy(from);
  std::byte* destination = to.mutable_bytes();
  for (int64_t outer = 0; outer < around.outer; ++outer) {
    for (const int64_t index : indices) {
      std::memcpy(destination, source + (outer * around.size + index) * run, run);
      destination += run;
    }
  }
}

Tensor taken_along(const Tensor& from, int axis, const Ints& indices) {
  Ints shape = from.shape();
  shape[axis] = static_cast<int64_t>(indices.size());
  Tensor to = Tensor::empty(from.dtype(), shape);
  take_along(from, axis, indices, to);
  return to;
}

int64_t wrap_index(int64_t index, int64_t size) { return index - floor_div(index, size) * size; }

int64_t reflect_index(int64_t index, int64_t size) {
  if (size == 1) return 0;
  const int64_t period = 2 * (size - 1);
  const int64_t phase = wrap_index(index, period);
  return phase < size ? phase : period - phase;
}

}  // namespace pippin::eval
