#include "ir/compose/shapes.h"

#include <algorithm>

#include "base/require.h"
#include "ir/compose/arithmetic.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"

namespace pippin {
namespace {

// No axis is this long, so such a bound means "to the end". Exporters write anything from
// tf2onnx's billion to the largest i64.
constexpr int64_t kOpenBound = 1'000'000'000;

Ints normalize_axes(const Ints& axes, int rank) {
  Ints normalized;
  for (const int64_t axis : axes) {
    const int index = normalize_axis(axis, rank);
    require(!contains(normalized, index), "axes {} name axis {} twice", axes, index);
    normalized.push_back(index);
  }
  return normalized;
}

// Adds `extent` to an index that is negative.
Dim from_start(const Dim& index, const Dim& extent) {
  if (index.lower_bound() >= 0) return index;
  if (index.upper_bound() < 0) return index + extent;
  return index + extent * min(max(index * -1, 0), 1);
}

Dim clamp_bound(const Dim& bound, const Dim& extent, const Dim& low, const Dim& high) {
  const bool extent_is_ordinary = !extent.is_static() || extent.value() < kOpenBound;
  if (extent_is_ordinary && bound.lower_bound() >= kOpenBound) return high;
  if (extent_is_ordinary && bound.upper_bound() <= -kOpenBound) return min(low, high);
  return min(max(from_start(bound, extent), low), high);
}

Value apply_slice(Builder& b, Value x, const Slice& slice) {
  const Slice whole = whole_slice(x.shape());
  const bool takes_all =
      slice.starts == whole.starts && slice.sizes == whole.sizes && slice.steps == whole.steps;
  return takes_all ? x : b.add(slice, x);
}

void require_image(Value x, int64_t block) {
  require(x.rank() == 4, "the input must be [batch, channels, height, width], not {}", x.type());
  require(block > 0, "the block size must be positive, not {}", block);
}

}  // namespace

Shape read_dims(Builder& b, Value values, int64_t min) {
  if (std::optional<Shape> known = known_dims(values)) return *std::move(known);
  const Dim count = values.shape().element_count();
  require(count.is_static() && count.value() <= 4096,
          "a list of sizes or indices must have a fixed, short length, but this is {}",
          values.type());
  // A list is often partly known: only what depends on data needs a symbol.
  const Node producer = values.producer();
  Shape dims;
  if (producer.as<Concat>() && values.rank() == 1) {
    for (const Value part : producer.inputs()) dims = concat(dims, read_dims(b, part, min));
    return dims;
  }
  for (int64_t i = 0; i < count.value(); ++i) dims.push_back(b.fresh_dim(min));
  b.add(BindDims{dims}, values);
  return dims;
}

Value reshape_inferring(Builder& b, Value x, Shape target) {
  const auto open = std::find(target.begin(), target.end(), Dim(-1));
  if (open != target.end()) {
    const Shape others = target.without(static_cast<int>(open - target.begin()));
    require(std::find(others.begin(), others.end(), Dim(-1)) == others.end(),
            "the target shape {} has more than one -1", target);
    // Cancelling equal sizes first keeps the answer right when one of them is zero.
    Shape remaining = x.shape();
    Dim divisor = 1;
    for (const Dim& size : others) {
      const auto match = std::find(remaining.begin(), remaining.end(), size);
      if (match != remaining.end()) {
        remaining.erase(match);
      } else {
        divisor = divisor * size;
      }
    }
    const Dim count = remaining.element_count();
    require(divisor != 0 && may_equal(floor_mod(count, divisor), 0), "cannot reshape {} to {}",
            x.type(), target);
    *open = floor_div(count, divisor);
  }
  return b.reshape(x, std::move(target));
}

Value flatten(Builder& b, Value x, int first_axis, int last_axis) {
  if (x.rank() == 0) return b.reshape(x, {1});
  const int first = normalize_axis(first_axis, x.rank());
  const int end = normalize_axis(last_axis, x.rank()) + 1;
  require(first < end, "cannot flatten axes {} to {} of {}", first_axis, last_axis, x.type());
  const Shape& shape = x.shape();
  const Dim merged = shape.before(end).from(first).element_count();
  return b.reshape(x, concat(shape.before(first), shape.from(end).inserting(0, merged)));
}

Value squeeze(Builder& b, Value x, const Ints& axes) {
  const Ints dropped = normalize_axes(axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (contains(dropped, axis)) {
      require(may_equal(x.dim(axis), 1), "cannot squeeze axis {} of {}", axis, x.type());
    } else {
      shape.push_back(x.dim(axis));
    }
  }
  return b.reshape(x, shape);
}

Value unsqueeze(Builder& b, Value x, const Ints& axes) {
  const int rank = x.rank() + static_cast<int>(axes.size());
  const Ints added = normalize_axes(axes, rank);
  Shape shape;
  for (int axis = 0, next = 0; axis < rank; ++axis) {
    shape.push_back(contains(added, axis) ? 1 : x.dim(next++));
  }
  return b.reshape(x, shape);
}

Value move_axis(Builder& b, Value x, int from, int to) {
  const int moved = normalize_axis(from, x.rank());
  Ints perm = axis_range(0, x.rank());
  perm.erase(perm.begin() + moved);
  perm.insert(perm.begin() + normalize_axis(to, x.rank()), moved);
  return b.transpose(x, perm);
}

Value swap_axes(Builder& b, Value x, int first, int second) {
  Ints perm = axis_range(0, x.rank());
  std::swap(perm[normalize_axis(first, x.rank())], perm[normalize_axis(second, x.rank())]);
  return b.transpose(x, perm);
}

Value along_axis(Builder& b, Value vector, int axis, int rank) {
  const int trailing = rank - normalize_axis(axis, rank);
  return b.reshape(vector, Shape(trailing, 1).with(0, vector.shape().element_count()));
}

SliceRange clamp_slice(const Dim& extent, const std::optional<Dim>& start,
                       const std::optional<Dim>& end, int64_t step) {
  require(step != 0, "the step of a slice must not be zero");
  step = std::clamp<int64_t>(step, -INT32_MAX, INT32_MAX);
  const Dim low = step > 0 ? 0 : -1;
  const Dim high = extent + low;
  const Dim first = start ? clamp_bound(*start, extent, low, high) : (step > 0 ? low : high);
  const Dim stop = end ? clamp_bound(*end, extent, low, high) : (step > 0 ? high : low);
  // The size of x[-k:] mentions the extent just once, so a window that slides on stays simple.
  const bool takes_tail = step > 0 && stop == extent && start && start->upper_bound() < 0 &&
                          start->lower_bound() > -kOpenBound;
  const Dim span =
      takes_tail ? min(0 - *start, extent) : max(step > 0 ? stop - first : first - stop, 0);
  const Dim size = ceil_div(span, std::abs(step));
  if (size == 0) return {0, 0, 1};
  return {first, size, size == 1 ? 1 : step};
}

Slice whole_slice(const Shape& shape) {
  return {Shape(shape.size(), 0), shape, Ints(shape.size(), 1)};
}

Value slice_axis(Builder& b, Value x, int axis, const SliceRange& range) {
  axis = normalize_axis(axis, x.rank());
  Slice slice = whole_slice(x.shape());
  slice.starts[axis] = range.start;
  slice.sizes[axis] = range.size;
  slice.steps[axis] = range.step;
  return apply_slice(b, x, slice);
}

Value take(Builder& b, Value x, int axis, const Dim& index) {
  return squeeze(b, slice_axis(b, x, axis, {from_start(index, x.dim(axis)), 1}), {axis});
}

Values split(Builder& b, Value x, int axis, const Shape& sizes) {
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  require(may_equal(total, x.dim(axis)), "parts of sizes {} do not add up to axis {} of {}", sizes,
          axis, x.type());
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(slice_axis(b, x, axis, {start, size}));
    start = start + size;
  }
  return parts;
}

Value stack(Builder& b, const Values& parts, int axis) {
  require(!parts.empty(), "there is nothing to stack");
  Values raised;
  for (const Value part : parts) raised.push_back(unsqueeze(b, part, {axis}));
  return b.add(Concat{normalize_axis(axis, raised[0].rank())}, raised);
}

Value flip(Builder& b, Value x, const Ints& axes) {
  Slice slice = whole_slice(x.shape());
  for (const int64_t axis : normalize_axes(axes, x.rank())) {
    if (x.shape()[axis].upper_bound() <= 1) continue;
    slice.starts[axis] = x.shape()[axis] - 1;
    slice.steps[axis] = -1;
  }
  return apply_slice(b, x, slice);
}

Value tile(Builder& b, Value x, const Shape& repeats) {
  require(repeats.rank() == x.rank(), "repeats {} do not match the rank of {}", repeats, x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Shape shape = x.shape();
    const Shape tiled = shape.with(axis, shape[axis] * repeats[axis]);
    if (shape[axis] == 1) {
      x = b.broadcast(x, tiled);
      continue;
    }
    const Shape blocks{shape.before(axis).element_count(), 1, shape.from(axis).element_count()};
    x = b.reshape(b.broadcast(b.reshape(x, blocks), blocks.with(1, repeats[axis])), tiled);
  }
  return x;
}

Value pad(Builder& b, Value x, const Shape& before, const Shape& after, PadMode mode, Value value) {
  require(before.rank() == x.rank() && after.rank() == x.rank(),
          "pads {} and {} do not match the rank of {}", before, after, x.type());
  Slice crop = whole_slice(x.shape());
  Pad grow{{}, {}, mode};
  for (int axis = 0; axis < x.rank(); ++axis) {
    grow.before.push_back(max(before[axis], 0));
    grow.after.push_back(max(after[axis], 0));
    crop.starts[axis] = grow.before[axis] - before[axis];
    crop.sizes[axis] = x.dim(axis) + before[axis] + after[axis];
  }
  const Shape none(x.rank(), 0);
  if (grow.before != none || grow.after != none) {
    x = b.add(grow, x, value ? b.reshape(value, {}) : b.scalar(0, x.dtype()));
  }
  return apply_slice(b, x, crop);
}

Value depth_to_space(Builder& b, Value x, int64_t block, bool channels_first) {
  require_image(x, block);
  const Dim& n = x.dim(0);
  const Dim& h = x.dim(2);
  const Dim& w = x.dim(3);
  const Dim c = floor_div(x.dim(1), Dim(block) * block);
  const Value blocks =
      channels_first ? b.transpose(b.reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3})
                     : b.transpose(b.reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2});
  return b.reshape(blocks, {n, c, h * block, w * block});
}

Value space_to_depth(Builder& b, Value x, int64_t block, bool channels_first) {
  require_image(x, block);
  const Dim& n = x.dim(0);
  const Dim& c = x.dim(1);
  const Dim h = floor_div(x.dim(2), block), w = floor_div(x.dim(3), block);
  const Value blocks =
      b.transpose(b.reshape(x, {n, c, h, block, w, block}),
                  channels_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return b.reshape(blocks, {n, c * block * block, h, w});
}

Value true_positions(Builder& b, Value x) {
  const Dim count = b.fresh_dim(0, x.shape().element_count().upper_bound());
  return b.add(NonZero{count}, b.cast(x, DType::kBool));
}

Value triangle(Builder& b, Value x, Value offset, bool upper) {
  require(x.rank() >= 2, "a triangle needs a matrix, not {}", x.type());
  const Term columns{b, b.add(Iota{x.dim(-1)})};
  const Term diagonals = columns - unsqueeze(b, b.add(Iota{x.dim(-2)}), {1});
  const Value first = b.reshape(offset, {});
  return (upper ? diagonals >= first : diagonals <= first).select(x, b.scalar(0, x.dtype()));
}

}  // namespace pippin
