#include "ir/ops/index.h"

#include "ir/ops/checks.h"

namespace pippin {
namespace {

void require_indices(const TensorType& indices) {
  require(indices.dtype == DType::kI32 || indices.dtype == DType::kI64,
          "indices must be i32 or i64, not {}", indices);
}

}  // namespace

EnumNames enum_names(ScatterMode) {
  static constexpr std::string_view kNames[] = {"replace", "add", "mul", "min", "max"};
  return kNames;
}

TensorType Gather::infer(const TensorType& x, const TensorType& indices) const {
  require_indices(indices);
  require_axis(axis, x);
  return {x.dtype, concat(concat(x.shape.before(axis), indices.shape), x.shape.from(axis + 1))};
}

TensorType GatherElements::infer(const TensorType& x, const TensorType& indices) const {
  require_indices(indices);
  require_axis(axis, x);
  require(indices.rank() == x.rank(), "indices {} must have the rank of {}", indices, x);
  for (int i = 0; i < x.rank(); ++i) {
    require(i == axis || !provably_less(x.shape[i], indices.shape[i]),
            "indices {} are larger than {} on axis {}", indices, x, i);
  }
  return {x.dtype, indices.shape};
}

TensorType GatherNd::infer(const TensorType& x, const TensorType& indices) const {
  require_indices(indices);
  require(0 <= batch_rank && batch_rank < indices.rank() && batch_rank <= x.rank() &&
              may_equal(x.shape.before(batch_rank), indices.shape.before(batch_rank)),
          "{} and indices {} do not share {} batch axes", x, indices, batch_rank);
  const Dim& depth = indices.shape.back();
  require(depth.is_static() && depth.value() <= x.rank() - batch_rank,
          "the last axis of indices {} must be a fixed number of coordinates into {}", indices, x);
  return {x.dtype, concat(indices.shape.before(indices.rank() - 1),
                          x.shape.from(batch_rank + static_cast<int>(depth.value())))};
}

TensorType ScatterElements::infer(const TensorType& x, const TensorType& indices,
                                  const TensorType& updates) const {
  require_same_dtype(x, updates);
  require_shape(updates, GatherElements{axis}.infer(x, indices).shape, "the update");
  return x;
}

TensorType ScatterNd::infer(const TensorType& x, const TensorType& indices,
                            const TensorType& updates) const {
  require_same_dtype(x, updates);
  require_shape(updates, GatherNd{}.infer(x, indices).shape, "the update");
  return x;
}

TensorType NonZero::infer(const TensorType& x) const {
  require_dtype(x, DType::kBool, "the input");
  return {DType::kI64, {count, x.rank()}};
}

}  // namespace pippin
