// The two 16-bit float formats. They only store: arithmetic happens in float.
#pragma once

#include <cstdint>

namespace pippin {

struct Half {
  static constexpr float kMax = 65504.0f;

  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value);  // Rounds to nearest, ties to even; overflows to infinity.
  explicit operator float() const;
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
};

}  // namespace pippin
