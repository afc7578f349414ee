#include "runtime/cpu/steps/choice.h"

#include "runtime/cpu/compare.h"
#include "runtime/cpu/vector_widths.h"

namespace pippin::test {
namespace {

using Held = cpu::WeightFormat::Kind;

cpu::Kernels zen3() {
  return on_cpu(stand_in_kernels()[1], {.l1_bytes = 32 << 10, .l2_bytes = 512 << 10});
}
cpu::Kernels xeon() {
  return on_cpu(stand_in_kernels()[0], {.l1_bytes = 48 << 10, .l2_bytes = 2 << 20});
}
cpu::Kernels apple() {
  return on_cpu(stand_in_kernels()[2], {.l1_bytes = 128 << 10, .l2_bytes = 3 << 20});
}

// It has the sizes of the paired kernels but not the kernels, so it can only be asked for choices.
cpu::Kernels zen5() {
  cpu::Kernels kernels = on_cpu(stand_in_kernels()[0], kZen5);
  kernels.paired = {.panel_vectors = 3, .max_panel_vectors = 4, .tile_rows = 7};
  return kernels;
}

std::string choice_on(const cpu::Kernels& kernels, const cpu::ProductShape& shape,
                      const cpu::WeightFormat& format = {.kind = Held::kFloats}, int threads = 1) {
  const cpu::GemmChoice choice = cpu::choose_gemm(kernels, shape, format);
  return to_string(choice) + ", " +
         to_string(cpu::choose_grid(kernels, threads, shape, choice.panels));
}

TEST(CpuChoice, BlocksFollowTheCaches) {
  const cpu::ProductShape shape{.rows = 384, .depth = 1152, .columns = 1536};
  EXPECT_EQ(choice_on(zen3(), shape), "f32, tile 6x16, depth 384, grid 4x3");
  EXPECT_EQ(choice_on(xeon(), shape), "f32, tile 6x64, depth 144, grid 2x2");
  EXPECT_EQ(choice_on(apple(), shape), "f32, tile 5x16, depth 1152, grid 4x1");
  EXPECT_EQ(choice_on(zen5(), shape), "f32 paired, tile 7x48, depth 192, grid 2x3");
}

TEST(CpuChoice, NoPanelIsLeftWithOneVector) {
  EXPECT_EQ(choice_on(xeon(), {.rows = 56, .depth = 24, .columns = 144}),
            "f32, tile 6x48, depth 24, grid 1x1");
}

TEST(CpuChoice, ThreadsShareOutTheLargerOperand) {
  const cpu::WeightFormat floats{.kind = Held::kFloats};
  EXPECT_EQ(choice_on(zen3(), {.rows = 49, .depth = 256, .columns = 1024}, floats, 2),
            "f32, tile 6x16, depth 256, grid 1x8");
  EXPECT_EQ(choice_on(zen3(), {.rows = 384, .depth = 256, .columns = 64}, floats, 2),
            "f32, tile 6x16, depth 256, grid 8x1");
}

TEST(CpuChoice, PairsOnlyWhereBalancingPays) {
  const auto pairs = [](const cpu::ProductShape& shape, Held kind = Held::kFloats) {
    return cpu::choose_gemm(zen5(), shape, {.kind = kind}).held.kind == Held::kBalanced;
  };
  EXPECT_TRUE(pairs({.rows = 6, .depth = 48, .columns = 96}));
  EXPECT_FALSE(pairs({.rows = 5, .depth = 48, .columns = 96}));
  EXPECT_FALSE(pairs({.rows = 6, .depth = 47, .columns = 96}));
  EXPECT_FALSE(pairs({.rows = 6, .depth = 48, .columns = 95}));
  EXPECT_FALSE(pairs({.rows = 600, .depth = 480, .columns = 960}, Held::kVariable));
}

// Else a decoder would hold it twice, for its prompt and for its steps.
TEST(CpuChoice, ALargeWeightIsHeldAlikeForAnyRows) {
  for (const cpu::Kernels& kernels : {zen3(), zen5(), xeon(), apple()}) {
    for (const cpu::WeightFormat format : {cpu::WeightFormat{.kind = Held::kFloats},
                                           {.kind = Held::kHalves, .bits = 16},
                                           {.kind = Held::kAffine, .bits = 4, .group = 32}}) {
      const auto one =
          cpu::choose_gemm(kernels, {.rows = 1, .depth = 1024, .columns = 1024}, format);
      const auto many =
          cpu::choose_gemm(kernels, {.rows = 500, .depth = 1024, .columns = 1024}, format);
      EXPECT_EQ(one.held.kind, many.held.kind);
      EXPECT_EQ(one.held.bits, format.bits);
      EXPECT_EQ(one.panels.width, many.panels.width);
    }
  }
}

TEST(CpuChoice, WeightsAreWidenedWhereThatCostsLittle) {
  const auto bits = [](const cpu::ProductShape& shape, const cpu::WeightFormat& format) {
    return cpu::choose_gemm(xeon(), shape, format).held.bits;
  };
  const cpu::WeightFormat halves{.kind = Held::kHalves, .bits = 16};
  const cpu::WeightFormat bytes{.kind = Held::kAffine, .bits = 8, .group = 64};
  EXPECT_EQ(bits({.rows = 32, .depth = 256, .columns = 256}, halves), 16);
  EXPECT_EQ(bits({.rows = 33, .depth = 256, .columns = 256}, halves), 32);
  EXPECT_EQ(bits({.rows = 3000, .depth = 256, .columns = 256}, bytes), 8);
  EXPECT_EQ(bits({.depth = 64, .columns = 64}, bytes), 32);
  EXPECT_EQ(bits({.depth = 256, .columns = 256}, {.kind = Held::kAffine, .bits = 8, .group = 1}),
            32);
}

TEST(CpuChoice, AProfileGivesIt) {
  const std::string pipeline = R"(input x: f32[1,8,40,40]
      a = conv(x, f32[64,8,1,1] {random 1}, f32[64] {0}, strides=[1,1], dilations=[1,1], pads_before=[0,0], pads_after=[0,0])
      output y = conv(a, f32[8,64,1,1] {random 2}, f32[8] {0}, strides=[1,1], dilations=[1,1], pads_before=[0,0], pads_after=[0,0]))";
  EXPECT_EQ(choices_of(pipeline, zen3()),
            "pointwise | pointwise: 40 lines in 1 task, rings of 10.3 kB");
  EXPECT_EQ(choices_of(pipeline, xeon()),
            "pointwise: f32, tile 6x64, depth 8, grid 9x1; "
            "pointwise: f32, tile 6x16, depth 64, grid 9x1");
}

}  // namespace
}  // namespace pippin::test
