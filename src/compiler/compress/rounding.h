// Rounding without branches or calls, so that loops over it become vector code.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/float16.h"

namespace pippin::compress {

// To even, for magnitudes under 2^22: the sum has no bits left for a fraction.
inline float nearest_whole(float x) {
  constexpr float kShift = 0x1.8p23f;
  return (x + kShift) - kShift;
}

// A positive fp16 number near `scale`. Codes are chosen for the scale that a device will hold.
inline float half_scale(float scale) {
  constexpr uint32_t kDroppedBits = (1u << 13) - 1;
  constexpr float kLargest = Half::kMax;
  const float bounded = std::min(std::max(scale, 0x1p-24f), kLargest);
  const uint32_t bits = (std::bit_cast<uint32_t>(bounded) + kDroppedBits / 2) & ~kDroppedBits;
  // Beside 0.5, floats are 2^-24 apart, as fp16's smallest numbers are.
  return (std::bit_cast<float>(bits) + 0.5f) - 0.5f;
}

}  // namespace pippin::compress
