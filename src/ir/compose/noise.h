// The random operators of source formats, in terms of the IR. A seed may be any number.
#pragma once

#include <optional>

#include "ir/compose/arithmetic.h"

namespace pippin {

using Seed = std::optional<int64_t>;

// In [0, 1), even after rounding to a narrow `dtype`.
Term uniform_noise(Builder& b, const Shape& shape, DType dtype = DType::kF32, Seed seed = {});
Term normal_noise(Builder& b, const Shape& shape, Seed seed = {});  // As f32.

// Bools, each true with its probability. The floats `probability` broadcast to `shape`.
Term bernoulli(Builder& b, const Shape& shape, Value probability, Seed seed = {});

// From float weights [..., classes], which are not negative, `count` classes drawn with
// replacement, as i64 [..., count].
Value draw_classes(Builder& b, Value weights, const Dim& count, Seed seed = {});

struct DroppedOut {
  Value result;
  Value kept;  // Bools of `mask_shape`.
};
// Zeroes elements with the probability `ratio`, a float scalar, and scales up the rest.
// `mask_shape` broadcasts to x: an axis of 1 is dropped or kept as a whole.
DroppedOut drop_out(Builder& b, Value x, Value ratio, const Shape& mask_shape, Seed seed = {});

}  // namespace pippin
