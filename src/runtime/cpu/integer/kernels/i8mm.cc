// NEON with i8mm, which multiplies two rows by two columns of eight bytes at once.
#if defined(__aarch64__)
#include <arm_neon.h>

#include "runtime/cpu/integer/kernels/target.h"

PIPPIN_BEGIN_TARGET("arch=armv8.2-a+dotprod+i8mm", "dotprod,i8mm")
namespace pippin::cpu {
namespace {

PIPPIN_INLINE uint32x4_t add_products(uint32x4_t sum, int8x16_t a, int8x16_t b) {
  return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sum), a, b));
}

#include "runtime/cpu/integer/kernels/arm-inl.h"

// Until they settle, two vectors of sums are the left and the right half of a pair of rows.
template <int kRows, int kWeightParts>
struct Matrices {
  static constexpr TileShape kTile = {.rows = kRows, .vectors = 3, .group = 8};
  static constexpr int kLeftSize = 1, kParts = kWeightParts, kRowsAtOnce = 2;
  static constexpr int kWeightZero = 0, kLongestRun = 128;
  static constexpr bool kSettles = true;
  struct Right {
    int8x16_t first, second;
  };

  static PIPPIN_INLINE int8x16_t left(const std::byte* upper, const std::byte* lower) {
    return vcombine_s8(vld1_s8(reinterpret_cast<const int8_t*>(upper)),
                       vld1_s8(reinterpret_cast<const int8_t*>(lower)));
  }
  static PIPPIN_INLINE Right right(const std::byte* panel, int part) {
    return {load_weights<kParts>(panel, part), load_weights<kParts>(panel + 16, part)};
  }
  static PIPPIN_INLINE void dot(Words& first, Words& second, int8x16_t codes, Right weights) {
    first = Words(vmmlaq_s32(int32x4_t(first), codes, weights.first));
    second = Words(vmmlaq_s32(int32x4_t(second), codes, weights.second));
  }
  static PIPPIN_INLINE Words settle(Words first, Words second, int row) {
    return row == 0 ? vcombine_u32(vget_low_u32(first), vget_low_u32(second))
                    : vcombine_u32(vget_high_u32(first), vget_high_u32(second));
  }
};

using Codes = Matrices<6, 1>;
using Bytes = Matrices<6, 1>;
using Nibbles = Matrices<4, 2>;

#include "runtime/cpu/integer/kernels/kernels-inl.h"

}  // namespace

constinit const IntegerKernels kMatrixKernels =
    make_table("NEON i8mm", InstructionSet::kNeon, stage);

}  // namespace pippin::cpu
PIPPIN_END_TARGET
#endif
