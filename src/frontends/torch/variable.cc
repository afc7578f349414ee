#include "frontends/torch/variable.h"

#include <algorithm>

#include "base/require.h"
#include "ir/ops/index.h"
#include "ir/ops/layout.h"

namespace pippin::torch {
namespace {

constexpr int kMaxViewDepth = 4096;  // Reading, writing and freeing a view all recurse.

Value read_view(Builder& b, const Op& op, Value base, Value positions) {
  if (const auto* reshape = op.as<Reshape>()) return b.reshape(base, reshape->shape);
  if (const auto* transpose = op.as<Transpose>()) return b.transpose(base, transpose->perm);
  if (const auto* broadcast = op.as<Broadcast>()) return b.broadcast(base, broadcast->shape);
  if (const auto* slice = op.as<Slice>()) {
    return slice->sizes == base.shape() ? base : b.add(op, base);
  }
  return b.add(op, base, positions);
}

// `base` with the elements that the view shows replaced.
Value write_view(Builder& b, const Op& op, Value base, Value positions, Value view) {
  if (const auto* transpose = op.as<Transpose>()) {
    return b.transpose(view, inverse_permutation(transpose->perm));
  }
  if (const auto* slice = op.as<Slice>()) {
    if (slice->sizes == base.shape()) return view;
    return b.add(SliceUpdate{slice->starts, slice->steps}, base, view);
  }
  const Dim count = view.shape().element_count();
  if (positions) {
    return b.add(ScatterElements{}, base, b.reshape(positions, Shape{count}),
                 b.reshape(view, Shape{count}));
  }
  require(op.as<Reshape>() || count == base.shape().element_count(),
          "this writes to an expanded tensor, whose elements share memory\n"
          "  help: clone() the tensor first");
  return b.reshape(view, base.shape());
}

}  // namespace

Layout Layout::dense(Shape sizes, const Ints& order) {
  Shape strides(sizes.size());
  Dim stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * sizes[*axis];
  }
  return {std::move(sizes), std::move(strides)};
}

bool Layout::is_dense(const Ints& order) const {
  Dim stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (sizes[*axis] != 1 && strides[*axis] != stride) return sizes.element_count() == 0;
    stride = stride * sizes[*axis];
  }
  return true;
}

std::optional<Ints> Layout::dense_order() const {
  Ints left = axis_range(0, sizes.rank());
  if (is_dense(left)) return left;
  Ints order;
  for (Dim stride = 1; !left.empty();) {
    const auto next = std::ranges::find_if(
        left, [&](int64_t axis) { return sizes[axis] == 1 || strides[axis] == stride; });
    if (next == left.end()) return std::nullopt;
    stride = stride * sizes[*next];
    order.insert(order.begin(), *next);
    left.erase(next);
  }
  return order;
}

// Wherever two neighbouring axes do not run on in memory, the new shape must have a boundary too.
bool Layout::can_be_viewed_as(const Shape& shape) const {
  Shape boundaries = {1};
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    boundaries.push_back(boundaries.back() * *size);
  }
  Dim count = 1;
  std::optional<Dim> next_stride;
  for (int axis = sizes.rank() - 1; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    const bool is_gap = next_stride && strides[axis] != *next_stride;
    if (is_gap && std::ranges::find(boundaries, count) == boundaries.end()) return false;
    count = count * sizes[axis];
    next_stride = strides[axis] * sizes[axis];
  }
  return true;
}

struct Variable::State {
  Value value;
  int64_t writes = 0;  // The owner counts them; a view notes the count that `value` reflects.
  std::optional<Layout> layout;
  bool is_frozen = false;

  // Only for a view.
  std::shared_ptr<State> base;
  std::shared_ptr<State> owner;
  std::optional<Op> op;
  Value positions;
  int depth = 0;
};

Variable::Variable(Value value) : state_(std::make_shared<State>()) { state_->value = value; }

Variable Variable::view(Builder& b, const Op& op, Value positions) const {
  require(state_->depth < kMaxViewDepth, "views are nested over {} deep", kMaxViewDepth);
  const Variable result(read_view(b, op, read(b), positions));
  State& state = *result.state_;
  state.base = state_;
  state.owner = owner().state_;
  state.writes = state.owner->writes;
  state.op = op;
  state.positions = positions;
  state.depth = state_->depth + 1;
  return result;
}

Variable Variable::reshaped(Builder& b, Shape shape) const {
  return view(b, Reshape{std::move(shape)});
}

Variable Variable::transposed(Builder& b, Ints perm) const {
  return view(b, Transpose{std::move(perm)});
}

Value Variable::read(Builder& b) const {
  State& state = *state_;
  if (state.base && state.writes != state.owner->writes) {
    state.value = read_view(b, *state.op, Variable(state.base).read(b), state.positions);
    state.writes = state.owner->writes;
  }
  return state.value;
}

void Variable::write(Builder& b, Value value) const {
  State& state = *state_;
  value = b.broadcast(b.cast(value, dtype()), shape());
  if (!state.base) {
    require(!state.is_frozen,
            "this writes to memory that a complex tensor shares\n  help: clone() the tensor first");
    state.value = value;
    ++state.writes;
    return;
  }
  const Variable base(state.base);
  base.write(b, write_view(b, *state.op, base.read(b), state.positions, value));
  if (!state.positions) {  // Gathered elements may overlap, so they are read again.
    state.value = value;
    state.writes = state.owner->writes;
  }
}

DType Variable::dtype() const { return state_->value.dtype(); }

const Shape& Variable::shape() const { return state_->value.shape(); }

Variable Variable::owner() const { return state_->owner ? Variable(state_->owner) : *this; }

void Variable::freeze() const { owner().state_->is_frozen = true; }

bool Variable::was_written() const { return owner().state_->writes > 0; }

Layout Variable::layout() const {
  return state_->layout ? *state_->layout : Layout::dense(shape(), axis_range(0, rank()));
}

void Variable::record_layout(Layout layout) const {
  if (!state_->layout && layout.sizes.rank() == rank() && layout.strides.rank() == rank()) {
    state_->layout = std::move(layout);
  }
}

}  // namespace pippin::torch
