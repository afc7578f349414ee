#include "runtime/cpu/view.h"

#include <algorithm>
#include <cstdlib>

namespace pippin::cpu {

View View::dense(int buffer, DType dtype, Ints shape, const Ints& order) {
  Ints strides = permuted(dense_strides(permuted(shape, order)), inverse_permutation(order));
  return {buffer, dtype, 0, std::move(shape), std::move(strides)};
}

Ints View::order() const {
  Ints places;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) places.push_back(axis);
  }
  Ints sorted = places;
  std::sort(sorted.begin(), sorted.end(), [&](int64_t a, int64_t b) {
    return std::pair(-std::abs(strides[a]), a) < std::pair(-std::abs(strides[b]), b);
  });
  Ints result = axis_range(0, rank());
  for (size_t i = 0; i < places.size(); ++i) result[places[i]] = sorted[i];
  return result;
}

bool View::is_dense(const Ints& order) const {
  int64_t expected = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    if (shape[order[i]] != 1 && strides[order[i]] != expected) return size() == 0;
    expected *= shape[order[i]];
  }
  return true;
}

bool View::repeats() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

View View::transposed(const Ints& perm) const {
  return {buffer, dtype, offset, permuted(shape, perm), permuted(strides, perm)};
}

View View::sliced(int axis, int64_t start, int64_t size, int64_t step) const {
  View result = *this;
  result.offset += start * strides[axis];
  result.shape[axis] = size;
  if (size > 1) result.strides[axis] *= step;
  return result;
}

View View::broadcast(const Ints& to) const {
  View result{buffer, dtype, offset, to, Ints(to.size(), 0)};
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) result.strides[to.size() - rank() + axis] = strides[axis];
  }
  return result;
}

std::optional<View> View::reshaped(const Ints& to) const {
  // Each new axis must lie within one run of evenly spaced elements.
  const Loops runs({*this}, axis_range(0, rank()), 1);
  View result{buffer, dtype, offset, to, Ints(to.size())};
  int run = runs.count() - 1;
  int64_t used = 1;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    if (used == runs.sizes[run] && run > 0) --run, used = 1;
    result.strides[axis] = runs.strides[0][run] * used;
    used *= to[axis];
    if (used == 0 || runs.sizes[run] % used != 0) return std::nullopt;
  }
  return result;
}

std::optional<View> View::as_matrix() const {
  if (rank() == 0) return reshaped({1, 1});
  if (!is_contiguous(rank() - 1)) return std::nullopt;
  return reshaped({size() / shape.back(), shape.back()});
}

Loops::Loops(const std::vector<View>& views, const Ints& order, int min_count)
    : strides(views.size()) {
  for (const int64_t axis : order) {
    const int64_t size = views[0].shape[axis];
    if (size == 1) continue;
    bool merges = !sizes.empty();
    for (size_t v = 0; v < views.size() && merges; ++v) {
      merges = strides[v].back() == views[v].strides[axis] * size;
    }
    if (!merges) sizes.push_back(1);
    sizes.back() *= size;
    for (size_t v = 0; v < views.size(); ++v) {
      strides[v].resize(sizes.size());
      strides[v].back() = views[v].strides[axis];
    }
  }
  const size_t missing = std::max(0, min_count - count());
  sizes.insert(sizes.begin(), missing, 1);
  for (Ints& list : strides) list.insert(list.begin(), missing, 0);
}

Walk Walk::over(const View& view, int begin, int end) {
  return outer_walk(Loops({view}, axis_range(begin, end), 1), 0, 0);
}

void Walk::addresses(const float* base, int64_t first, int64_t count, const float** out) const {
  const int64_t line = sizes.back(), step = strides.back();
  for (int64_t done = 0; done < count;) {
    const int64_t run = std::min(count - done, line - (first + done) % line);
    const float* start = base + offset(first + done);
    for (int64_t i = 0; i < run; ++i) out[done + i] = start + i * step;
    done += run;
  }
}

Walk outer_walk(const Loops& loops, int view, int inner) {
  return {Ints(loops.sizes.begin(), loops.sizes.end() - inner),
          Ints(loops.strides[view].begin(), loops.strides[view].end() - inner)};
}

Ints channels_last(int rank) {
  Ints order = axis_range(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace pippin::cpu
