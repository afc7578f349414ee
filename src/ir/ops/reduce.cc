#include "ir/ops/reduce.h"

#include "ir/ops/checks.h"

namespace pippin {

EnumNames enum_names(ReduceKind) {
  static constexpr std::string_view kNames[] = {"reduce_sum", "reduce_mean", "reduce_prod",
                                                "reduce_min", "reduce_max"};
  return kNames;
}

EnumNames enum_names(ArgKind) {
  static constexpr std::string_view kNames[] = {"argmax", "argmin"};
  return kNames;
}

EnumNames enum_names(CumulativeKind) {
  static constexpr std::string_view kNames[] = {"cumsum", "cumprod"};
  return kNames;
}

TensorType Reduce::infer(const TensorType& x) const {
  if (kind != ReduceKind::kMin && kind != ReduceKind::kMax) require_number(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    require_axis(axes[i], x);
    require(i == 0 || axes[i - 1] < axes[i], "axes {} must ascend without repeats", axes);
  }
  TensorType result{x.dtype, {}};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = contains(axes, axis);
    if (!reduced || keep_dims) result.shape.push_back(reduced ? 1 : x.shape[axis]);
  }
  return result;
}

TensorType ArgReduce::infer(const TensorType& x) const {
  require_axis(axis, x);
  require(x.shape[axis] != 0, "axis {} of {} is empty, so it has no extreme", axis, x);
  return {DType::kI64, keep_dims ? x.shape.with(axis, 1) : x.shape.without(axis)};
}

TensorType Cumulative::infer(const TensorType& x) const {
  require_number(x);
  require_axis(axis, x);
  return x;
}

Types TopK::infer(const TensorType& x) const {
  require_axis(axis, x);
  require(!provably_less(x.shape[axis], k), "k is {}, more than axis {} of {} holds", k, axis, x);
  const Shape shape = x.shape.with(axis, k);
  return {{x.dtype, shape}, {DType::kI64, shape}};
}

}  // namespace pippin
