#include "base/float16.h"

#include <bit>

namespace pippin {
namespace {

constexpr uint32_t kFloatInfinity = 0x7F800000;
constexpr uint32_t kExponentRebias = (127 - 15) << 23;

// value >> shift, rounded to nearest with ties to even.
uint32_t shift_rounding(uint32_t value, int shift) {
  return (value + (1u << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

}  // namespace

// Integer arithmetic only, so that flushing denormals cannot change a result.
Half::Half(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = word & 0x7FFFFFFF;
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  uint32_t rounded = 0;
  if (magnitude > kFloatInfinity) {
    rounded = 0x7E00;
  } else if (exponent > 15) {
    rounded = 0x7C00;
  } else if (exponent >= -14) {
    rounded = shift_rounding(magnitude - kExponentRebias, 13);  // May carry into infinity.
  } else if (exponent >= -25) {
    rounded = shift_rounding((magnitude & 0x7FFFFF) | 0x800000, -exponent - 1);
  }
  bits = static_cast<uint16_t>((word >> 16 & 0x8000) | rounded);
}

Half::operator float() const {
  const uint32_t magnitude = bits & 0x7FFFu;
  uint32_t word = (magnitude << 13) + kExponentRebias;
  if (magnitude >= 0x7C00) word = kFloatInfinity | magnitude << 13;
  if (magnitude < 0x400) word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return std::bit_cast<float>(word | (bits & 0x8000u) << 16);
}

BFloat16::BFloat16(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const bool is_nan = (word & 0x7FFFFFFF) > kFloatInfinity;
  bits = static_cast<uint16_t>(is_nan ? word >> 16 | 0x40 : shift_rounding(word, 16));
}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace pippin
