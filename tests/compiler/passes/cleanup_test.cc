#include "compiler/passes/optimize.h"
#include "compiler/passes/passes.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin::passes {
namespace {

using test::expect_rewrite;
using test::expect_unchanged;

TEST(FoldConstants, EvaluatesChainsButKeepsWeightsCompressed) {
  expect_rewrite(fold_constants, R"(input x: f32[2]
      a = sqrt(f32[2] {4, 9})
      b = neg(a)
      output y = mul(x, b))",
                 R"(input x: f32[2]
      output y = mul(x, f32[2] {-2, -3}))");
  expect_unchanged(fold_constants, "output y = dequantize(i8[2] {1, 2}, f32[] {2}, i8[] {0})");
}

TEST(MergeDuplicates, MergesConstantsAndThenTheirUsers) {
  expect_rewrite(merge_duplicates, R"(input x: f32[2]
      a = add(x, f32[] {1})
      b = add(x, f32[] {1})
      output y = mul(a, b))",
                 R"(input x: f32[2]
      a = add(x, f32[] {1})
      output y = mul(a, a))");
}

TEST(MergeDuplicates, TellsApartOrderAttributesAndSignedZeros) {
  expect_unchanged(merge_duplicates, R"(input x: f32[2]
      input z: f32[2]
      output a = sub(x, z)
      output b = sub(z, x)
      output c = elu(x, alpha=1)
      output d = elu(x, alpha=2)
      output e = div(x, f32[] {0})
      output f = div(x, f32[] {-0.0}))");
}

TEST(MergeDuplicates, ComparesTheMiddleOfALargeConstant) {
  const Tensor dented = Tensor::full(DType::kF32, {1000}, 1);
  dented.mutable_data<float>()[500] = 2;
  Graph graph;
  Builder b(graph);
  b.output("plain", b.constant(Tensor::full(DType::kF32, {1000}, 1)));
  b.output("dented", b.constant(dented));
  EXPECT_FALSE(merge_duplicates(graph));
}

TEST(RemoveIdentities, DropsWhatDoesNothing) {
  expect_rewrite(remove_identities, R"(input x: f32[n,3]
      a = mul(f32[3] {1}, x)
      b = sub(a, f32[] {0})
      c = slice(b, starts=[0,0], sizes=[n,3], steps=[1,1])
      d = pad(c, f32[] {5}, before=[0,0], after=[0,0])
      e = cast(d, to=f64)
      f = cast(e, to=f32)
      g = max(f, f32[] {-inf})
      h = concat(g, axis=1)
      output y = exp(h))",
                 R"(input x: f32[n,3]
      output y = exp(x))");
}

TEST(RemoveIdentities, KeepsLookalikes) {
  expect_unchanged(remove_identities, R"(input x: f32[3]
      input i: i32[3]
      output wider = mul(x, f32[2,3] {1})
      output negated = sub(f32[] {0}, x)
      output reversed = slice(x, starts=[2], sizes=[3], steps=[-1])
      output low_bit = and(i, i32[] {1})
      half = cast(x, to=f16)
      output rounded = cast(half, to=f32)
      byte = cast(i, to=u8)
      output wrapped = cast(byte, to=i32))");
}

TEST(RemoveIdentities, KeepsOnlyTheBroadcastThatShapesTheResult) {
  expect_rewrite(remove_identities, R"(input x: f32[3]
      input z: f32[3]
      a = broadcast(x, shape=[2,3])
      b = broadcast(z, shape=[2,3])
      output y = sub(a, b))",
                 R"(input x: f32[3]
      input z: f32[3]
      b = broadcast(z, shape=[2,3])
      output y = sub(x, b))");
}

TEST(RemoveIdentities, MergesSlices) {
  expect_rewrite(remove_identities, R"(input x: f32[6,6]
      a = slice(x, starts=[1,5], sizes=[4,3], steps=[1,-2])
      output y = slice(a, starts=[2,0], sizes=[2,2], steps=[1,1]))",
                 R"(input x: f32[6,6]
      output y = slice(x, starts=[3,5], sizes=[2,2], steps=[1,-2]))");
}

TEST(SimplifyTransposes, ComposesInnerThenOuter) {
  expect_rewrite(simplify_transposes, R"(input x: f32[n,3,5]
      t = transpose(x, perm=[1,0,2])
      output y = transpose(t, perm=[0,2,1]))",
                 R"(input x: f32[n,3,5]
      output y = transpose(x, perm=[1,2,0]))");
}

TEST(SimplifyTransposes, CancelsAcrossAChannelsLastBlock) {
  expect_rewrite(simplify_transposes, R"(input x: f32[2,3,4]
      t = transpose(x, perm=[2,0,1])
      mean = reduce_mean(t, axes=[0], keep_dims=true)
      a = sub(mean, t)
      b = div(f32[3] {1, 2, 3}, a)
      c = pad(b, f32[] {1}, before=[1,0,0], after=[0,0,2])
      output y = transpose(c, perm=[1,2,0]))",
                 R"(input x: f32[2,3,4]
      mean = reduce_mean(x, axes=[2], keep_dims=true)
      a = sub(mean, x)
      b = div(f32[1,3,1] {1, 2, 3}, a)
      output y = pad(b, f32[] {1}, before=[0,0,1], after=[0,2,0]))");
}

TEST(SimplifyTransposes, SinksPastConcat) {
  expect_rewrite(simplify_transposes, R"(input x: f32[2,3,4]
      input z: f32[2,3,5]
      a = transpose(x, perm=[2,0,1])
      b = transpose(z, perm=[2,0,1])
      output y = concat(a, b, axis=0))",
                 R"(input x: f32[2,3,4]
      input z: f32[2,3,5]
      c = concat(x, z, axis=2)
      output y = transpose(c, perm=[2,0,1]))");
}

TEST(SimplifyTransposes, NeverAddsOne) {
  expect_unchanged(simplify_transposes, R"(input x: f32[3,3]
      output shared = transpose(x, perm=[1,0])
      output a = exp(shared)
      t = transpose(x, perm=[1,0])
      output b = add(t, x))");
}

TEST(ReshapeTrivialTransposes, OnlyIfNoElementMoves) {
  expect_rewrite(reshape_trivial_transposes, R"(input x: f32[n,1,3]
      output y = transpose(x, perm=[1,0,2])
      output z = transpose(x, perm=[2,1,0]))",
                 R"(input x: f32[n,1,3]
      output y = reshape(x, shape=[1,n,3])
      output z = transpose(x, perm=[2,1,0]))");
}

TEST(SimplifyReshapes, CancelsAcrossABias) {
  expect_rewrite(simplify_reshapes, R"(input x: f32[n,3,2,2]
      a = reshape(x, shape=[n,3,4])
      b = add(a, f32[3,1] {1, 2, 3})
      c = relu(b)
      output y = reshape(c, shape=[n,3,2,2]))",
                 R"(input x: f32[n,3,2,2]
      b = add(x, f32[3,1,1] {1, 2, 3})
      output y = relu(b))");
  expect_unchanged(simplify_reshapes, R"(input x: f32[3,2]
      a = reshape(x, shape=[2,3])
      output y = add(a, f32[3] {1, 2, 3}))");
}

TEST(SimplifyReshapes, UnflattensLinear) {
  expect_rewrite(simplify_reshapes, R"(input x: f32[n,5,3]
      a = reshape(x, shape=[5*n,3])
      b = linear(a, f32[2,3] {random 1}, f32[2] {1, 2})
      output y = reshape(b, shape=[n,5,2]))",
                 R"(input x: f32[n,5,3]
      output y = linear(x, f32[2,3] {random 1}, f32[2] {1, 2}))");
}

TEST(Optimize, EntersRegions) {
  Graph graph = parse_graph(R"(input c: bool[]
      input x: f32[2]
      output y = if(c, x, x, results=[f32[2]], then={
        input a: f32[2]
        s = sigmoid(a)
        output r = mul(a, s)
      }, else={
        input a: f32[2]
        output r = neg(a)
      }))");
  optimize(graph);
  EXPECT_NE(to_text(graph).find("silu"), std::string::npos);
}

TEST(Optimize, KeepsOneCopyOfABranchThatDecidesASize) {
  Graph graph = parse_graph(R"(input c: bool[]
      input x: f32[2]
      output y = if(c, x, x, results=[f32[n]], then={
        input a: f32[2]
        output r = mul(a, sigmoid(a))
      }, else={
        input a: f32[2]
        output r = concat(a, a)
      }))");
  optimize(graph);
  verify(graph);
  const std::string text = to_text(graph);
  EXPECT_EQ(text.find("if("), text.rfind("if(")) << text;
  EXPECT_EQ(text.find("sigmoid"), std::string::npos) << text;
}

TEST(Optimize, CopiesNoTiedWeightInABranch) {
  Graph graph = parse_graph(R"(input c: bool[]
      input x: f32[1,2]
      output y = if(c, x, x, results=[f32[1,3]], then={
        input a: f32[1,2]
        output r = matmul(a, dequantize(transpose(u8[3,2] {random 1}, perm=[1,0]), f32[] {2}, u8[] {1}))
      }, else={
        input a: f32[1,2]
        output r = matmul(a, transpose(f32[3,2] {random 1}, perm=[1,0]))
      }))");
  optimize(graph);
  const std::string text = to_text(graph);
  EXPECT_EQ(text.find("[2,3]"), std::string::npos) << text;
  EXPECT_EQ(text.find("transpose"), std::string::npos) << text;
}

}  // namespace
}  // namespace pippin::passes
