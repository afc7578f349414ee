#include <algorithm>
#include <random>

#include "runtime/cpu/compare.h"
#include "runtime/cpu/memory.h"

namespace pippin::test {
namespace {

TEST(CpuLayout, EveryTransposeThenReshape) {
  Ints perm = {0, 1, 2, 3};
  do {
    for (const char* type : {"f32", "u8", "i16", "i64"}) {
      expect_fast(format_text(R"(input x: {}[2,3,5,18]
                                 output t = transpose(x, perm={})
                                 output a = reshape(t, shape=[6,90])
                                 output b = reshape(t, shape=[2,1,3,3,30]))",
                              type, perm));
    }
  } while (std::next_permutation(perm.begin(), perm.end()));
  expect_fast("input x: f32[131,259]\n output y = transpose(x, perm=[1,0])");
}

TEST(CpuLayout, SlicesBroadcastsAndConcatenations) {
  expect_fast(R"(input x: f32[4,6,10]
                 input none: f32[4,0,10]
                 output same = x
                 back = slice(x, starts=[3,1,9], sizes=[2,3,5], steps=[-2,2,-1])
                 output a = exp(back)
                 output twice = a
                 row = slice(x, starts=[0,2,0], sizes=[4,1,10], steps=[1,1,1])
                 output b = broadcast(row, shape=[2,4,3,10])
                 n = neg(x)
                 r = relu(row)
                 output c = concat(none, n, r, n, x, axis=1)
                 output d = slice_update(n, a, starts=[1,5,0], steps=[1,-1,2])
                 output constant = reshape(f32[2,2] {1, 2, 3, 4}, shape=[4]))");
}

TEST(CpuLayout, ViewsCostNothing) {
  EXPECT_EQ(steps_of(R"(input x: f32[7,3,4,8]
                        parts = transpose(x, perm=[1,2,0,3])
                        q = gather(parts, i64[] {-1}, axis=0)
                        y = exp(q)
                        back = transpose(y, perm=[1,0,2])
                        output z = reshape(back, shape=[7,32]))"),
            "exp");
}

TEST(CpuLayout, Pads) {
  for (const char* mode : {"constant", "reflect", "edge", "wrap"}) {
    expect_fast(format_text(R"(input x: f32[3,12,4]
                               t = transpose(x, perm=[0,2,1])
                               output y = pad(t, f32[] {{7}}, before=[0,3,9], after=[2,1,0], mode={}))",
                            mode));
  }
}

TEST(CpuLayout, Gathers) {
  expect_fast(R"(input x: f32[5,6,7]
                 input i: i64[2,3]
                 input j: i32[4]
                 negative = sub(j, i32[] {4})
                 output a = gather(x, i, axis=1)
                 output b = gather(x, negative, axis=2)
                 output c = gather(f16[4,9] {random 1}, i, axis=0)
                 output d = gather(x, i64[2,2] {5, 4, 3, 2}, axis=1)
                 output e = gather(x, i64[3] {0, 1, 3}, axis=0))");
}

TEST(CpuLayout, Resizes) {
  for (const char* options :
       {"mode=nearest", "mode=linear", "mode=cubic, coordinates=align_corners",
        "mode=linear, antialias=true"}) {
    expect_fast(format_text(R"(input x: f32[2,9,7,11]
                               image = transpose(x, perm=[0,3,1,2])
                               output a = resize(x, sizes=[2,9,15,4], {0})
                               output b = resize(image, sizes=[2,11,40,30], {0})
                               output c = resize(x, sizes=[2,9,7,11], {0}))",
                            options));
  }
}

TEST(CpuArena, LiveBuffersNeverOverlap) {
  std::mt19937 random(1);
  std::vector<cpu::Lifetime> buffers;
  for (int i = 0; i < 300; ++i) {
    const int first = random() % 100;
    buffers.push_back(
        {static_cast<int64_t>(1 + random() % 5000), first, first + int(random() % 9)});
  }
  const cpu::ArenaLayout layout = cpu::lay_out_arena(buffers);
  for (size_t a = 0; a < buffers.size(); ++a) {
    ASSERT_LE(layout.offsets[a] + buffers[a].bytes, layout.bytes);
    for (size_t b = 0; b < a; ++b) {
      ASSERT_TRUE(buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first ||
                  layout.offsets[a] + buffers[a].bytes <= layout.offsets[b] ||
                  layout.offsets[b] + buffers[b].bytes <= layout.offsets[a]);
    }
  }
}

TEST(CpuArena, AChainNeedsTwoBuffers) {
  std::vector<cpu::Lifetime> buffers;
  for (int step = 0; step < 50; ++step) buffers.push_back({1024, step, step + 1});
  EXPECT_EQ(cpu::lay_out_arena(buffers).bytes, 2048);
}

}  // namespace
}  // namespace pippin::test
