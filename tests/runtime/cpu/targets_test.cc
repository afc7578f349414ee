#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/cpu/vector_widths.h"

namespace pippin::test {
namespace {

// A wrong compiler flag would fall back on portable code, and every other test would still pass.
TEST(CpuKernels, UseTheProcessorsVectors) {
  const cpu::Kernels& fastest = cpu::supported_kernels().front();
#if defined(__aarch64__)
  EXPECT_TRUE(fastest.name.starts_with("NEON")) << fastest.name;
#elif defined(__x86_64__)
  if (std::getenv("PIPPIN_MAX_ISA")) GTEST_SKIP() << "PIPPIN_MAX_ISA holds the kernels back";
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "this processor has no AVX2";
  EXPECT_EQ(fastest.name, __builtin_cpu_supports("avx512bw") ? "AVX3" : "AVX2");
#else
  GTEST_SKIP() << "only portable code is built for this processor: " << fastest.name;
#endif
}

TEST(CpuKernels, EachTableHasAStandIn) {
  for (const cpu::Kernels& real : cpu::supported_kernels()) {
    const auto plans_alike = [&](const cpu::Kernels& other) {
      return other.lanes == real.lanes && other.panel_vectors == real.panel_vectors &&
             other.max_panel_vectors == real.max_panel_vectors && other.tile_rows == real.tile_rows;
    };
    EXPECT_TRUE(std::ranges::any_of(stand_in_kernels(), plans_alike)) << real.name;
  }
}

}  // namespace
}  // namespace pippin::test
