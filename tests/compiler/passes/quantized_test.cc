#include "compiler/passes/passes.h"
#include "support/expect.h"

namespace pippin::passes {
namespace {

using test::expect_rewrite;
using test::expect_unchanged;

TEST(SimplifyQuantization, ReshapesAWeightByItsBlocks) {
  expect_rewrite(simplify_quantization, R"(
      w = dequantize(i4[2,2,2] {1, 2, 3, 4, 5, 6, 7, -8}, f32[2,2,1] {1, 2, 3, 4}, i8[] {1})
      output y = reshape(w, shape=[2,4]))",
                 R"(output y = dequantize(i4[2,4] {1, 2, 3, 4, 5, 6, 7, -8}, f32[2,2] {1, 2, 3, 4},
                                          i8[] {1}, block=[1,2]))");
  expect_rewrite(simplify_quantization, R"(
      w = depalettize(u1[4] {0, 1, 1, 0}, f32[2,2,1] {1, 2, 3, 4})
      output y = reshape(w, shape=[2,2]))",
                 "output y = depalettize(u1[2,2] {0, 1, 1, 0}, f32[2,1,2,1] {1, 2, 3, 4})");
}

TEST(SimplifyQuantization, KeepsAReshapeThatWouldScatterABlock) {
  expect_unchanged(simplify_quantization, R"(
      w = dequantize(i8[2,3] {1, 2, 3, 4, 5, 6}, f32[2,1] {1, 2}, i8[] {0})
      output y = reshape(w, shape=[3,2]))");
  expect_unchanged(simplify_quantization, R"(
      w = dequantize(i8[2,3] {1, 2, 3, 4, 5, 6}, f32[3] {1, 2, 3}, i8[] {0})
      output y = reshape(w, shape=[1,6]))");
}

TEST(SimplifyQuantization, TransposesAndSlicesPackedCodes) {
  expect_rewrite(simplify_quantization, R"(
      w = dequantize(i4[2,3] {1, 2, 3, 4, 5, 6}, f32[2,2] {1, 2, 3, 4}, i8[] {0}, block=[1,2])
      output y = transpose(w, perm=[1,0]))",
                 R"(output y = dequantize(i4[3,2] {1, 4, 2, 5, 3, 6}, f32[2,2] {1, 3, 2, 4},
                                          i8[] {0}, block=[2,1]))");
  expect_rewrite(simplify_quantization, R"(
      w = dequantize(i4[2,4] {1, 2, 3, 4, 5, 6, 7, 0}, f32[2,2] {1, 2, 3, 4}, i8[] {0}, block=[1,2])
      output y = slice(w, starts=[0,2], sizes=[2,2], steps=[1,1]))",
                 "output y = dequantize(i4[2,2] {3, 4, 7, 0}, f32[2,1] {2, 4}, i8[] {0})");
  expect_unchanged(simplify_quantization, R"(
      w = dequantize(i4[2,4] {1, 2, 3, 4, 5, 6, 7, 0}, f32[2,2] {1, 2, 3, 4}, i8[] {0}, block=[1,2])
      output y = slice(w, starts=[0,1], sizes=[2,2], steps=[1,1]))");
}

TEST(SimplifyQuantization, ExpandsABias) {
  expect_rewrite(simplify_quantization,
                 "output y = dequantize(i32[2] {1, -2}, f32[2] {2, 3}, i32[] {0})",
                 "output y = f32[2] {2, -6}");
}

TEST(SimplifyQuantization, DropsThePairAroundALayoutOp) {
  expect_rewrite(simplify_quantization, R"(input q: u8[2,3]
      x = dequantize(q, f32[] {0.1}, u8[] {2})
      t = transpose(x, perm=[1,0])
      output y = quantize(t, f32[] {0.1}, u8[] {2}))",
                 R"(input q: u8[2,3]
      output y = transpose(q, perm=[1,0]))");
}

TEST(SimplifyQuantization, KeepsAPairThatChangesCodes) {
  expect_unchanged(simplify_quantization, R"(input q: u8[2,3]
      x = dequantize(q, f32[] {0.1}, u8[] {2})
      output a = quantize(x, f32[] {0.2}, u8[] {2})
      output b = quantize(x, f32[] {0.1}, u8[] {3})
      output c = quantize(x, f32[] {0.1}, i8[] {2})
      flat = dequantize(q, f32[] {0}, u8[] {2})
      output d = quantize(flat, f32[] {0}, u8[] {2}))");
  expect_unchanged(simplify_quantization, R"(input q: u16[2,3]
      x = dequantize(q, f16[] {0.5}, u16[] {2})
      output y = quantize(x, f16[] {0.5}, u16[] {2}))");
}

TEST(RecognizeQuantizePairs, FindsBothHalves) {
  expect_rewrite(recognize_quantize_pairs, R"(input x: f32[2,3]
      input s: f32[2,1]
      input z: i8[2,1]
      zero = cast(z, to=f32)
      inverse = reciprocal(s)
      steps = mul(x, inverse)
      rounded = round(steps)
      shifted = add(rounded, zero)
      clamped = clamp(shifted, alpha=-128, beta=127)
      q = cast(clamped, to=i8)
      wide = cast(q, to=f32)
      centred = sub(wide, zero)
      output y = mul(centred, s))",
                 R"(input x: f32[2,3]
      input s: f32[2,1]
      input z: i8[2,1]
      q = quantize(x, s, z)
      output y = dequantize(q, s, z))");
}

TEST(RecognizeQuantizePairs, LeavesZeroPointsThatAreNotTheCodes) {
  expect_unchanged(recognize_quantize_pairs, R"(input x: f32[2,3]
      input s: f32[2,1]
      inverse = reciprocal(s)
      steps = mul(x, inverse)
      rounded = round(steps)
      shifted = add(rounded, f32[] {0.5})
      clamped = clamp(shifted, alpha=-128, beta=127)
      output a = cast(clamped, to=i8)
      q = quantize(x, s, i8[] {3})
      wide = cast(q, to=f32)
      output b = mul(wide, s))");
}

TEST(SimplifyTransposes, PassesAQuantizedOpWithItsPairs) {
  expect_rewrite(simplify_transposes, R"(input q: u8[2,3]
      t = transpose(q, perm=[1,0])
      x = dequantize(t, f32[] {0.1}, u8[] {2})
      m = mul(x, f32[2] {1, 2})
      r = quantize(m, f32[] {0.2}, u8[] {9})
      output y = transpose(r, perm=[1,0]))",
                 R"(input q: u8[2,3]
      x = dequantize(q, f32[] {0.1}, u8[] {2})
      m = mul(x, f32[2,1] {1, 2})
      output y = quantize(m, f32[] {0.2}, u8[] {9}))");
  expect_unchanged(simplify_transposes, R"(input q: u8[2,3]
      input other: f32[3,2]
      t = transpose(q, perm=[1,0])
      x = dequantize(t, f32[] {0.1}, u8[] {2})
      m = mul(x, other)
      output y = quantize(m, f32[] {0.2}, u8[] {9}))");
}

TEST(FoldAffine, ScalesAQuantizedWeightByItsScales) {
  expect_rewrite(fold_affine, R"(input x: f32[3,2]
      w = dequantize(i4[2,2] {1, 2, 3, 4}, f32[] {0.5}, i8[] {1})
      l = linear(x, w, f32[2] {1, 2})
      output y = mul(l, f32[2] {2, -4}))",
                 R"(input x: f32[3,2]
      w = dequantize(i4[2,2] {1, 2, 3, 4}, f32[2,1] {1, -2}, i8[] {1})
      output y = linear(x, w, f32[2] {2, -8}))");
}

TEST(FoldAffine, LeavesScalesThatWouldLoseDigitsOrOverflow) {
  expect_unchanged(fold_affine, R"(input x: f16[3,2]
      w = dequantize(i8[2,2] {1, 2, 3, 4}, f16[] {0.0007}, i8[] {0})
      l = linear(x, w, f16[2] {0, 0})
      output y = mul(l, f16[] {0.0003}))");
  expect_unchanged(fold_affine, R"(input x: f32[3,2]
      w = dequantize(i8[2,2] {1, 2, 3, 4}, f32[] {0.0078125}, i8[] {0})
      l = linear(x, w, f32[2] {0, 0})
      output y = mul(l, f32[] {16384}))");
}

TEST(RestoreQuantizedScales, MovesBothScalesBeforeTheLayer) {
  expect_rewrite(restore_quantized_scales, R"(input q: u8[3,2]
      input s: f32[]
      x = dequantize(q, f32[] {0.5}, u8[] {1})
      w = dequantize(i8[2,2] {1, 2, 3, 4}, f32[] {0.5}, i8[] {0})
      sums = linear(x, w, f32[2] {0, 0})
      both = mul(s, f32[2] {4, 8})
      output y = mul(sums, both))",
                 R"(input q: u8[3,2]
      input s: f32[]
      w = dequantize(i8[2,2] {1, 2, 3, 4}, f32[2,1] {1, 2}, i8[] {0})
      x = dequantize(q, s, u8[] {1})
      output y = linear(x, w, f32[2] {0, 0}))");
}

TEST(RestoreQuantizedScales, LeavesABiasAndAScaleForEachColumn) {
  expect_unchanged(restore_quantized_scales, R"(input q: u8[2,2]
      input s: f32[]
      input columns: f32[2]
      x = dequantize(q, f32[] {0.5}, u8[] {1})
      w = dequantize(i8[2,2] {1, 2, 3, 4}, f32[] {0.5}, i8[] {0})
      biased = linear(x, w, f32[2] {0, 1})
      output a = mul(biased, s)
      sums = linear(x, w, f32[2] {0, 0})
      output b = mul(sums, columns))");
}

TEST(FoldPadding, LeavesCodesThatAreNotZero) {
  expect_unchanged(fold_padding, R"(input q: u8[1,1,4]
      p = pad(q, u8[] {0}, before=[0,0,1], after=[0,0,1])
      x = dequantize(p, f32[] {0.5}, u8[] {7})
      output y = conv(x, f32[1,1,2] {1, 2}, f32[1] {0}, strides=[1], dilations=[1],
                      pads_before=[0], pads_after=[0]))");
}

}  // namespace
}  // namespace pippin::passes
