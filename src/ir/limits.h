// The limits that hold for a graph from any source. docs/limits.md lists them, with each format's.
#pragma once

#include <cstdint>

namespace pippin {

// Of one tensor, with an empty axis counted as 1. It leaves room to multiply sizes in 64 bits.
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 40;

// A few bytes of a file can stand for many nodes, as a split into rows does.
inline constexpr int64_t kMaxGraphNodes = 2'000'000;
inline constexpr int64_t kMaxSplitPieces = 1 << 16;

// A loop's body is built again if a carried size changes, so nesting multiplies the work.
inline constexpr int64_t kMaxLoopBodiesInNest = 4096;

}  // namespace pippin
