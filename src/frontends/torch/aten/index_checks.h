// PyTorch stops at an index that is out of range. A gather or a scatter does so only on the CPU,
// and takes any negative index from the end, so the importers add assertions.
#pragma once

#include "ir/builder.h"

namespace pippin::torch {

enum class Negatives : uint8_t { kRefused, kFromEnd };

// Returns `indices`. Nothing is added where the way that they were made keeps them in range.
Value checked_indices(Builder& b, Value indices, const Dim& extent, Negatives negatives);

}  // namespace pippin::torch
