#include "ir/ops/layout.h"

#include <algorithm>

#include "base/require.h"
#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"

namespace pippin::eval {
namespace {

void reshape(const Reshape&, const Tensor& x, Tensor& y) { copy_elements(x, y); }

void transpose(const Transpose& op, const Tensor& x, Tensor& y) {
  copy_strided(y.shape(), {x, permuted(dense_strides(x.shape()), op.perm)}, whole(y));
}

void broadcast_to(const Tensor& x, Tensor& y) {
  copy_strided(y.shape(), {x, broadcast_strides(x.shape(), y.shape())}, whole(y));
}

void broadcast(const Broadcast&, const Tensor& x, Tensor& y) { broadcast_to(x, y); }

void concatenate(const Concat& op, Inputs parts, Tensor& y) {
  Strided place = whole(y);
  for (const Tensor& part : parts) {
    copy_strided(part.shape(), whole(part), place);
    place.offset += part.shape()[op.axis] * place.strides[op.axis];
  }
}

Strided part_of(const Tensor& x, const Shape& starts, const Ints& sizes, const Ints& steps) {
  Strided part = whole(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    part.offset += starts[axis].value() * part.strides[axis];
    if (sizes[axis] > 1) part.strides[axis] *= steps[axis];  // A step never taken may be huge.
  }
  return part;
}

void slice(const Slice& op, const Tensor& x, Tensor& y) {
  copy_strided(y.shape(), part_of(x, op.starts, y.shape(), op.steps), whole(y));
}

void slice_update(const SliceUpdate& op, const Tensor& x, const Tensor& update, Tensor& y) {
  copy_elements(x, y);
  if (update.size() == 0) return;
  copy_strided(update.shape(), whole(update), part_of(y, op.starts, update.shape(), op.steps));
}

int64_t pad_source(PadMode mode, int64_t index, int64_t size) {
  if (mode == PadMode::kReflect) return reflect_index(index, size);
  if (mode == PadMode::kWrap) return wrap_index(index, size);
  return std::clamp<int64_t>(index, 0, size - 1);
}

void pad(const Pad& op, const Tensor& x, const Tensor& value, Tensor& y) {
  if (op.mode == PadMode::kConstant) {
    broadcast_to(value, y);
    copy_strided(x.shape(), whole(x), part_of(y, op.before, x.shape(), Ints(x.rank(), 1)));
    return;
  }
  require(x.size() > 0, "{} padding has nothing to repeat: x is {}", op.mode, x);
  Tensor padded = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (y.shape()[axis] == x.shape()[axis]) continue;
    Ints sources(y.shape()[axis]);
    for (int64_t i = 0; i < y.shape()[axis]; ++i) {
      sources[i] = pad_source(op.mode, i - op.before[axis].value(), x.shape()[axis]);
    }
    padded = taken_along(padded, axis, sources);
  }
  copy_elements(padded, y);
}

}  // namespace

void add_layout_kernels(KernelTable& table) {
  table.add<reshape>();
  table.add<transpose>();
  table.add<broadcast>();
  table.add<concatenate>();
  table.add<slice>();
  table.add<slice_update>();
  table.add<pad>();
}

}  // namespace pippin::eval
