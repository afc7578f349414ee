#include <algorithm>

#include "compiler/coreml/tensor_ops.h"

namespace pippin::coreml {
namespace {

// A longer run of integers is made on the device, not stored.
constexpr int64_t kLongestStoredIota = 4096;

Shape per_axis(const Var& x, int axis, const Dim& value) {
  return Shape(x.rank(), 0).with(axis, value);
}

// The same transposition with the fewest axes: none of size 1, and neighbours that stay together
// merged.
struct MergedTranspose {
  MergedTranspose(const Shape& full_shape, const Ints& full_perm) {
    Ints order;  // Of the axes that matter, as the result has them.
    std::ranges::copy_if(full_perm, std::back_inserter(order),
                         [&](int64_t axis) { return full_shape[axis] != 1; });
    Ints kept = order;
    std::ranges::sort(kept);
    Ints group(full_shape.size(), -1);
    ptrdiff_t previous = -2;
    for (const int64_t axis : kept) {
      const ptrdiff_t position = std::ranges::find(order, axis) - order.begin();
      if (position == previous + 1) {
        shape.back() = shape.back() * full_shape[axis];
      } else {
        group[axis] = shape.rank();
        shape.push_back(full_shape[axis]);
      }
      previous = position;
    }
    for (const int64_t axis : order) {
      if (group[axis] >= 0) perm.push_back(group[axis]);
    }
  }

  Shape shape;
  Ints perm;
};

Var emit_transpose(const Var& x, const Ints& perm) {
  return x.mil->op("transpose", {{"x", x}, {"perm", perm}},
                   TensorType{x.dtype, permuted(x.shape, perm)});
}

// Brings the first misplaced axis home, which takes four axes at most, and goes on with the rest.
Var transpose_in_steps(const Var& x, const Ints& perm) {
  int home = 0;
  while (perm[home] == home) ++home;
  Ints step = axis_range(0, x.rank());
  std::rotate(step.begin() + home, step.begin() + perm[home], step.begin() + perm[home] + 1);
  return transpose(transpose(x, step), permuted(inverse_permutation(step), perm));
}

Var transpose_weight(Var x, const Ints& perm) {
  Weight& weight = std::get<Weight>(x.contents);
  weight.permutation = weight.permutation.empty() ? perm : permuted(weight.permutation, perm);
  if (std::ranges::is_sorted(weight.permutation)) weight.permutation.clear();
  x.shape = permuted(x.shape, perm);
  return x;
}

Var tile(const Var& x, const Shape& shape) {
  MilBuilder& mil = *x.mil;
  Shape repeats;
  Shape divisors(shape.size(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    const bool stays = size == shape[axis] || !may_equal(size, 1);
    repeats.push_back(stays ? Dim(1) : shape[axis]);
    if (!stays) divisors[axis] = size;  // A symbolic size may or may not turn out to be 1.
  }
  if (repeats.element_count() == 1) return reshape(x, shape);
  Var reps = mil.sizes(repeats);
  if (!divisors.is_static()) reps = binary("floor_div", reps, mil.sizes(divisors));
  return mil.op("tile", {{"x", x}, {"reps", reps}}, TensorType{x.dtype, shape});
}

}  // namespace

AxisView::AxisView(const Var& x, int axis) : x(x), axis(axis) {
  if (x.rank() <= kMaxMilRank) return;
  this->x = reshape(x, {x.shape.before(axis).element_count(), x.dim(axis),
                        x.shape.from(axis + 1).element_count()});
  this->axis = 1;
}

Var reshape(Var x, const Shape& shape) {
  x.shape = shape;
  Weight* weight = std::get_if<Weight>(&x.contents);
  if (!weight || !shape.is_static()) return x;
  if (weight->is_compressed() && (shape.empty() || shape.rank() > kMaxMilRank)) return x;
  if (std::optional<Weight> same = weight->reshaped(shape.to_ints())) *weight = std::move(*same);
  return x;
}

Var with_rank(const Var& x, int rank) {
  if (x.rank() >= rank) return x;
  return reshape(x, pippin::concat(Shape(rank - x.rank(), 1), x.shape));
}

Var flatten(const Var& x) { return reshape(x, {x.shape.element_count()}); }

Var transpose(const Var& x, const Ints& perm) {
  const Shape shape = permuted(x.shape, perm);
  const bool fits = x.rank() <= kMaxMilRank;
  const MergedTranspose merged(x.shape, perm);
  if (x.weight() && x.is_constant() && fits) return transpose_weight(x, perm);
  if (x.fill() || merged.perm.size() <= 1) return reshape(x, shape);
  if (fits) return emit_transpose(x, perm);
  const Var view = reshape(x, merged.shape);
  return reshape(view.rank() <= kMaxMilRank ? transpose(view, merged.perm)
                                            : transpose_in_steps(view, merged.perm),
                 shape);
}

Var broadcast(const Var& x, const Shape& shape) {
  if (x.fill() || x.shape == shape) return reshape(x, shape);
  Var result = with_rank(x, shape.rank());
  if (shape.rank() <= kMaxMilRank) return tile(result, shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const AxisView view(result, axis);
    result = reshape(tile(view.x, view.x.shape.with(view.axis, shape[axis])),
                     result.shape.with(axis, shape[axis]));
  }
  return result;
}

Var concat(const Vars& parts, int axis) {
  Vars views;
  Dim total = 0;
  int view_axis = axis;
  for (const Var& part : parts) {
    if (part.dim(axis) == 0) continue;
    const AxisView view(part, axis);
    views.push_back(view.x);
    view_axis = view.axis;
    total = total + part.dim(axis);
  }
  const Var& first = views.at(0);
  const Shape shape = parts[0].shape.with(axis, total);
  if (views.size() == 1) return reshape(first, shape);
  const TensorType type{first.dtype, first.shape.with(view_axis, total)};
  const Arguments arguments = {{"values", views}, {"axis", view_axis}, {"interleave", false}};
  return reshape(first.mil->op("concat", arguments, type), shape);
}

Var reverse(const Var& x, int axis) {
  if (x.fill() || x.dim(axis) == 1) return x;
  const AxisView view(x, axis);
  const Arguments arguments = {{"x", view.x}, {"axes", Ints{view.axis}}};
  return reshape(x.mil->op("reverse", arguments, TensorType{x.dtype, view.x.shape}), x.shape);
}

// Core ML rejects a bound outside its axis, so each end is just past the last element read, and an
// end of a symbolic axis is masked.
Arguments slice_bounds(const Var& x, const Shape& starts, const Shape& sizes, const Ints& steps) {
  Shape ends;
  std::vector<bool> from_start, to_end;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim end = starts[axis] + (sizes[axis] - 1) * steps[axis] + 1;
    const Dim& extent = x.dim(axis);
    from_start.push_back(starts[axis] == 0);
    to_end.push_back(end == extent || sizes[axis] == ceil_div(extent - starts[axis], steps[axis]));
    ends.push_back(!to_end.back() ? end : extent.is_static() ? extent : Dim(0));
  }
  return {{"x", x},
          {"begin", x.mil->sizes(starts)},
          {"end", x.mil->sizes(ends)},
          {"stride", steps},
          {"begin_mask", from_start},
          {"end_mask", to_end},
          {"squeeze_mask", std::vector<bool>(x.shape.size())}};
}

Var slice(const Var& x, const Shape& starts, const Shape& sizes, const Ints& steps) {
  if (x.fill() || sizes == x.shape) return reshape(x, sizes);
  if (x.rank() > kMaxMilRank) {
    Var result = x;
    for (int axis = 0; axis < x.rank(); ++axis) {
      result = slice(result, axis, starts[axis], sizes[axis], steps[axis]);
    }
    return result;
  }
  Ints strides = steps;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (sizes[axis] == 1) strides[axis] = 1;  // A source's step may not even fit in 32 bits.
  }
  return x.mil->op("slice_by_index", slice_bounds(x, starts, sizes, strides),
                   TensorType{x.dtype, sizes});
}

Var slice(const Var& x, int axis, const Dim& start, const Dim& size, int64_t step) {
  const Shape shape = x.shape.with(axis, size);
  if (size == 0) return x.mil->full(shape, 0, x.dtype);
  const AxisView view(x, axis);
  Ints steps(view.x.shape.size(), 1);
  steps[view.axis] = step;
  const Shape sizes = view.x.shape.with(view.axis, size);
  return reshape(slice(view.x, per_axis(view.x, view.axis, start), sizes, steps), shape);
}

Var pad(const Var& x, const Shape& before, const Shape& after, double value) {
  MilBuilder& mil = *x.mil;
  Shape shape, amounts;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(before[axis] + x.dim(axis) + after[axis]);
    amounts.insert(amounts.end(), {before[axis], after[axis]});
  }
  if (shape == x.shape) return x;
  if (is_float(x.dtype) && x.rank() <= kMaxMilRank) {
    const Arguments arguments = {{"x", x},
                                 {"pad", mil.sizes(amounts)},
                                 {"mode", "constant"},
                                 {"constant_val", like(x, value)}};
    return mil.op("pad", arguments, TensorType{x.dtype, shape});
  }
  Var result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_float(x.dtype)) {
      const AxisView view(result, axis);
      result = reshape(pad(view.x, per_axis(view.x, view.axis, before[axis]),
                           per_axis(view.x, view.axis, after[axis]), value),
                       result.shape.with(axis, shape[axis]));
    } else {
      const auto side = [&](const Dim& size) {
        return mil.full(result.shape.with(axis, size), value, x.dtype);
      };
      result = concat({side(before[axis]), result, side(after[axis])}, axis);
    }
  }
  return result;
}

Var iota(MilBuilder& mil, const Dim& count) {
  if (count.is_static() && count.value() <= kLongestStoredIota) {
    return mil.ints(axis_range(0, count.value()));
  }
  const Var end = reshape(mil.size(count), {});
  return mil.op("range_1d", {{"start", 0}, {"end", end}, {"step", 1}},
                TensorType{DType::kI32, {count}});
}

Arguments with_validation(MilBuilder& mil, bool validate, Arguments arguments) {
  if (mil.supports(mil::Opset::kCoreML7)) arguments.emplace_back("validate_indices", validate);
  return arguments;
}

Var gather(const Var& x, int axis, const Var& indices, bool validate) {
  MilBuilder& mil = *x.mil;
  const auto replacing = [](const Shape& shape, int axis, const Shape& inserted) {
    return pippin::concat(pippin::concat(shape.before(axis), inserted), shape.from(axis + 1));
  };
  const Shape shape = replacing(x.shape, axis, indices.shape);
  if (x.fill() && !validate) return reshape(x, shape);
  if (x.dtype == DType::kBool)
    return cast(gather(cast(x, DType::kI32), axis, indices, validate), x.dtype);
  if (!validate && indices.fill() && indices.shape.element_count() == 1) {
    return reshape(slice(x, axis, static_cast<int64_t>(*indices.fill()), 1), shape);
  }
  const AxisView view(x, axis);
  const bool fits = indices.rank() > 0 && view.x.rank() - 1 + indices.rank() <= kMaxMilRank;
  const Var list = fits ? indices : flatten(indices);
  Arguments arguments = {{"x", view.x}, {"indices", list}, {"axis", view.axis}};
  if (mil.supports(mil::Opset::kCoreML6)) arguments.emplace_back("batch_dims", 0);
  const TensorType type{x.dtype, replacing(view.x.shape, view.axis, list.shape)};
  return reshape(mil.op("gather", with_validation(mil, validate, arguments), type), shape);
}

}  // namespace pippin::coreml
