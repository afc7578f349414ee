// NEON as every arm64 processor has it. One product of bytes fits 16 bits, but two may not.
#if defined(__aarch64__)
#include <arm_neon.h>

#include "runtime/cpu/integer/kernels/target.h"

namespace pippin::cpu {
namespace {

PIPPIN_INLINE uint32x4_t add_products(uint32x4_t sum, int8x16_t a, int8x16_t b) {
  const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
  const int32x4_t high = vpaddlq_s16(vmull_high_s8(a, b));
  return sum + vreinterpretq_u32_s32(vpaddq_s32(low, high));
}

#include "runtime/cpu/integer/kernels/arm-inl.h"

using Codes = Groups<3, 1>;
using Bytes = Groups<3, 1>;
using Nibbles = Groups<3, 2>;

#include "runtime/cpu/integer/kernels/kernels-inl.h"

}  // namespace

constinit const IntegerKernels kNeonKernels = make_table("NEON", InstructionSet::kNeon, stage);

}  // namespace pippin::cpu

#endif
