// The instruction sets that the kernels are compiled for. Include this before any of Highway.
#pragma once

// Only the headers are used, and their debug checks would call into libhwy.
#define HWY_IS_DEBUG_BUILD 0

#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#else
// Every arm64 processor has NEON, so nothing is chosen  at run time.
// The scalable sets are left out because the kernels keep vectors in arrays.
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif
