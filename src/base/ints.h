// Lists of integers: concrete shapes, strides, axes and permutations.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pippin {

using Ints = std::vector<int64_t>;

inline constexpr int kMaxRank = 32;

std::string to_string(const Ints& values);  // "[1,3,224]"

// The number of elements. Throws on a negative size and on a count too large to address.
int64_t element_count(const Ints& shape);

// Row-major strides, in elements.
Ints dense_strides(const Ints& shape);

// begin, begin + 1, ..., end - 1.
Ints axis_range(int64_t begin, int64_t end);

bool contains(const Ints& values, int64_t value);
bool is_permutation(const Ints& perm);
Ints inverse_permutation(const Ints& perm);

// result[i] = items[perm[i]].
template <class List>
List permuted(const List& items, const Ints& perm) {
  List result;
  for (const int64_t axis : perm) result.push_back(items[axis]);
  return result;
}

// Turns an axis that may count from the end into one in [0, rank). Throws if there is none.
int normalize_axis(int64_t axis, int rank);

// Rounding towards minus and plus infinity, for any signs.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace pippin
