#include "ir/ops/layout.h"

#include "ir/ops/checks.h"

namespace pippin {
namespace {

void check_slice(const TensorType& x, const Shape& starts, const Shape& sizes, const Ints& steps) {
  require_per_axis(starts.size(), x.rank(), "starts");
  require_per_axis(sizes.size(), x.rank(), "sizes");
  require_per_axis(steps.size(), x.rank(), "steps");
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(steps[axis] != 0, "the step on axis {} is zero", axis);
    if (sizes[axis].lower_bound() <= 0) continue;
    for (const Dim& index : {starts[axis], starts[axis] + (sizes[axis] - 1) * steps[axis]}) {
      require(!provably_less(index, 0) && !provably_at_most(x.shape[axis], index),
              "index {} is outside axis {} of {}", index, axis, x);
    }
  }
}

}  // namespace

EnumNames enum_names(PadMode) {
  static constexpr std::string_view kNames[] = {"constant", "reflect", "edge", "wrap"};
  return kNames;
}

TensorType Reshape::infer(const TensorType& x) const {
  const Dim have = x.shape.element_count();
  const Dim want = shape.element_count();
  require(may_equal(have, want), "cannot reshape {} ({} elements) to {} ({} elements)", x, have,
          shape, want);
  return {x.dtype, shape};
}

TensorType Transpose::infer(const TensorType& x) const {
  require(std::ssize(perm) == x.rank() && is_permutation(perm),
          "{} is not a permutation of the axes of {}", perm, x);
  return {x.dtype, permuted(x.shape, perm)};
}

TensorType Broadcast::infer(const TensorType& x) const {
  require_broadcasts_to(x, shape, "the input");
  return {x.dtype, shape};
}

TensorType Concat::infer(TypeSpan parts) const {
  require(!parts.empty(), "there is nothing to concatenate");
  require_axis(axis, parts[0]);
  TensorType result = parts[0];
  for (const TensorType& part : parts.subspan(1)) {
    require_same_dtype(result, part);
    require(part.rank() == result.rank() &&
                may_equal(part.shape.without(axis), result.shape.without(axis)),
            "cannot concatenate {} with {} on axis {}: their other axes differ", parts[0], part,
            axis);
    for (int i = 0; i < result.rank(); ++i) {
      Dim& size = result.shape[i];
      size = i == axis ? size + part.shape[i] : more_specific(size, part.shape[i]);
    }
  }
  return result;
}

TensorType Slice::infer(const TensorType& x) const {
  check_slice(x, starts, sizes, steps);
  return {x.dtype, sizes};
}

TensorType SliceUpdate::infer(const TensorType& x, const TensorType& update) const {
  require_same_dtype(x, update);
  check_slice(x, starts, update.shape, steps);
  return x;
}

TensorType Pad::infer(const TensorType& x, const TensorType& value) const {
  require_same_dtype(x, value);
  require_shape(value, {}, "the fill value");
  require_per_axis(before.size(), x.rank(), "leading pads");
  require_per_axis(after.size(), x.rank(), "trailing pads");
  TensorType result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(before[axis].upper_bound() >= 0 && after[axis].upper_bound() >= 0,
            "pads {} and {} must not be negative", before, after);
    const Dim added = before[axis] + after[axis];
    require(mode == PadMode::kConstant || x.shape[axis] != 0 || may_equal(added, 0),
            "{} padding needs elements to repeat, but axis {} of {} is empty", mode, axis, x);
    result.shape[axis] = x.shape[axis] + added;
  }
  return result;
}

}  // namespace pippin
