#include "ir/ops/index.h"

#include "base/require.h"
#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"

namespace pippin::eval {
namespace {

int64_t checked_index(int64_t index, const Tensor& x, int axis) {
  const int64_t size = x.shape()[axis];
  if (index < -size || index >= size) {
    fail("index {} is out of range for axis {} of {}", index, axis, x);
  }
  return index < 0 ? index + size : index;
}

// Where in x each index points: one run of `length` elements for each.
struct Runs {
  Ints offsets;
  int64_t length = 1;
};

Runs element_runs(const Tensor& x, const Tensor& indices, int axis) {
  Ints strides = dense_strides(x.shape());
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  Runs runs{strided_offsets(indices.shape(), strides)};
  const Elements<int64_t> index(indices);
  for (int64_t i = 0; i < indices.size(); ++i) {
    runs.offsets[i] += checked_index(index[i], x, axis) * axis_stride;
  }
  return runs;
}

Runs coordinate_runs(const Tensor& x, const Tensor& indices, int batch_rank) {
  const auto depth = static_cast<int>(indices.shape().back());
  const Ints strides = dense_strides(x.shape());
  const Ints points(indices.shape().begin(), indices.shape().end() - 1);
  Ints batch_strides(strides.begin(), strides.begin() + batch_rank);
  batch_strides.resize(points.size(), 0);

  Runs runs{strided_offsets(points, batch_strides),
            count_between(x.shape(), batch_rank + depth, x.rank())};
  const Elements<int64_t> coordinates(indices);
  const int64_t* coordinate = coordinates;
  for (int64_t& offset : runs.offsets) {
    for (int axis = batch_rank; axis < batch_rank + depth; ++axis) {
      offset += checked_index(*coordinate++, x, axis) * strides[axis];
    }
  }
  return runs;
}

void gather(const Gather& op, const Tensor& x, const Tensor& indices, Tensor& y) {
  Ints sources = indices.to_ints();
  for (int64_t& source : sources) source = checked_index(source, x, op.axis);
  take_along(x, op.axis, sources, y);
}

void gather_elements(const GatherElements& op, const Tensor& x, const Tensor& indices, Tensor& y) {
  const Runs runs = element_runs(x, indices, op.axis);
  copy_runs(x, runs.offsets, runs.length, y);
}

void gather_nd(const GatherNd& op, const Tensor& x, const Tensor& indices, Tensor& y) {
  const Runs runs = coordinate_runs(x, indices, op.batch_rank);
  copy_runs(x, runs.offsets, runs.length, y);
}

template <class T>
T updated(ScatterMode mode, T present, T update) {
  switch (mode) {
    case ScatterMode::kReplace: return update;
    case ScatterMode::kAdd: return plus(present, update);
    case ScatterMode::kMul: return times(present, update);
    case ScatterMode::kMin: return smaller(present, update);
    case ScatterMode::kMax: return larger(present, update);
  }
  PIPPIN_UNREACHABLE();
}

void scatter(ScatterMode mode, const Tensor& x, const Runs& runs, const Tensor& updates,
             Tensor& y) {
  with_wide_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> values(updates);
    const Result<T> out(y);
    x.read(0, x.size(), kDTypeOf<T>, out);
    const T* update = values;
    for (const int64_t offset : runs.offsets) {
      for (int64_t i = offset; i < offset + runs.length; ++i) {
        out[i] = updated(mode, out[i], *update++);
      }
    }
  });
}

void scatter_elements(const ScatterElements& op, const Tensor& x, const Tensor& indices,
                      const Tensor& updates, Tensor& y) {
  scatter(op.mode, x, element_runs(x, indices, op.axis), updates, y);
}

void scatter_nd(const ScatterNd& op, const Tensor& x, const Tensor& indices, const Tensor& updates,
                Tensor& y) {
  scatter(op.mode, x, coordinate_runs(x, indices, 0), updates, y);
}

void non_zero(const NonZero&, const Tensor& x, Tensor& y) {
  const Ints strides = dense_strides(x.shape());
  const Elements<bool> is_set(x);
  Ints coordinates;
  int64_t count = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (!is_set[i]) continue;
    ++count;
    for (int axis = 0; axis < x.rank(); ++axis) {
      coordinates.push_back(i / strides[axis] % x.shape()[axis]);
    }
  }
  deliver(Tensor::of<int64_t>({count, x.rank()}, coordinates), y);
}

}  // namespace

void add_index_kernels(KernelTable& table) {
  table.add<gather>();
  table.add<gather_elements>();
  table.add<gather_nd>();
  table.add<scatter_elements>();
  table.add<scatter_nd>();
  table.add<non_zero>();
}

}  // namespace pippin::eval
