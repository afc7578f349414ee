#include "ir/type.h"

#include <algorithm>

#include "base/require.h"

namespace pippin {

bool Shape::is_static() const {
  return std::all_of(begin(), end(), [](const Dim& dim) { return dim.is_static(); });
}

Ints Shape::to_ints() const {
  Ints sizes;
  sizes.reserve(size());
  for (const Dim& dim : *this) sizes.push_back(dim.value());
  return sizes;
}

Dim Shape::element_count() const {
  Dim count = 1;
  for (const Dim& dim : *this) count = count * dim;
  return count;
}

Shape Shape::from(int axis) const {
  PIPPIN_CHECK(0 <= axis && axis <= rank());
  return Shape(begin() + axis, end());
}

Shape Shape::before(int axis) const {
  PIPPIN_CHECK(0 <= axis && axis <= rank());
  return Shape(begin(), begin() + axis);
}

Shape Shape::with(int axis, const Dim& size) const {
  Shape result = *this;
  result.at(axis) = size;
  return result;
}

Shape Shape::without(int axis) const { return concat(before(axis), from(axis + 1)); }

Shape Shape::inserting(int axis, const Dim& size) const {
  Shape head = before(axis);
  head.push_back(size);
  return concat(std::move(head), from(axis));
}

Shape Shape::substitute(const Bindings& bindings) const {
  Shape result = *this;
  for (Dim& dim : result) dim = dim.substitute(bindings);
  return result;
}

Shape concat(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

bool may_equal(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const Dim& x, const Dim& y) { return may_equal(x, y); });
}

std::string to_string(const Shape& shape) { return format_text("[{}]", join(shape, ",")); }

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const int rank = std::max(a.rank(), b.rank());
  const Shape left = concat(Shape(rank - a.rank(), 1), a);
  const Shape right = concat(Shape(rank - b.rank(), 1), b);
  Shape result;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& x = left[axis];
    const Dim& y = right[axis];
    require(may_equal(x, y) || may_equal(x, 1) || may_equal(y, 1),
            "cannot broadcast {} with {}: axis {} is {} on the left and {} on the right", a, b,
            axis, x, y);
    result.push_back(broadcast_dim(x, y));
  }
  return result;
}

TensorType type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }

std::string to_string(const TensorType& type) {
  return format_text("{}{}", type.dtype, type.shape);
}

namespace {

bool unify_dim(const Dim& declared, const Dim& actual, Bindings& bindings) {
  std::vector<Dim> unknown;
  declared.collect_symbols(unknown);
  std::erase_if(unknown, [&](const Dim& symbol) { return bindings.contains(symbol.name()); });
  if (unknown.empty()) return may_equal(declared.substitute(bindings), actual);
  if (unknown.size() > 1) return true;

  // Solve slope * symbol + offset = actual, if that is the form.
  const Dim& symbol = unknown[0];
  const Dim expression = declared.substitute(bindings);
  const Dim term = expression.parts().kind == DimKind::kAdd ? expression.parts().left : expression;
  const Dim slope = floor_div(term, symbol);
  const Dim offset = expression - slope * symbol;
  if (!slope.is_static() || slope == 0 || !offset.is_static()) return true;
  const Dim value = floor_div(actual - offset, slope);
  if (!may_equal(value * slope + offset, actual) || value.upper_bound() < symbol.lower_bound() ||
      value.lower_bound() > symbol.upper_bound()) {
    return false;
  }
  bindings.emplace(symbol.name(), value);
  return true;
}

}  // namespace

bool unify(const Shape& declared, const Shape& actual, Bindings& bindings) {
  if (declared.rank() != actual.rank()) return false;
  for (int axis = 0; axis < declared.rank(); ++axis) {
    if (!unify_dim(declared[axis], actual[axis], bindings)) return false;
  }
  return true;
}

}  // namespace pippin
