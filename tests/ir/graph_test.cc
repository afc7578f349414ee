#include "ir/graph.h"

#include "eval/fold.h"
#include "eval/interpreter.h"
#include "ir/compose/arithmetic.h"
#include "ir/compose/control.h"
#include "ir/compose/shapes.h"
#include "ir/op_registry.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin {
namespace {

using test::agree;
using test::refuses;
using test::tensor;

std::string inferred(std::string_view text) {
  return to_string(parse_graph(text).outputs()[0].value.type());
}

::testing::AssertionResult rejected(std::string_view text, std::string_view message) {
  return refuses([&] { verify(parse_graph(text)); }, message);
}

TEST(Text, ParsesBackWithRegionsBoundsSourcesAndOddNames) {
  const std::string text = R"(dim n: 1..512
input "in/put:0": f32[n,3]
input c: bool[]
%0, %1 = top_k("in/put:0", k=2, axis=1) @ "layer \x22one\x22"
%2 = if(c, %0, then={
  input x: f32[n,2]
  %0 = clamp(x, alpha=-inf, beta=0.1)
  output y = %0
}, else={
  output y = f32[1,2] {1e-45, nan}
}, results=[f32[?0,2]])
assert(c, message="no")
output y = %2
output k = i64[2] {-9223372036854775808, 9223372036854775807}
)";
  const Graph graph = parse_graph(text);
  verify(graph);
  EXPECT_EQ(to_text(graph.clone(), {.sources = true}), text);
}

TEST(Text, ErrorsGiveTheLine) {
  EXPECT_TRUE(rejected("input x: f32[2]\ny = relu(z)", "line 2: 'z' is not defined"));
  EXPECT_TRUE(rejected("input x: f32[2]\ny = relu(x, axis=1)", "relu has no attribute 'axis'"));
  EXPECT_TRUE(rejected("y = f32[3] {1, 2}", "needs 3 elements"));
  EXPECT_TRUE(rejected("input x: f32[" + std::string(999, '('), "nested too deeply"));
}

TEST(Ops, EverySpellingMakesAnOpOfThatName) {
  for (const std::string_view name : op_names()) EXPECT_EQ(make_op(name)->name(), name);
  EXPECT_FALSE(make_op("unary").has_value());
}

TEST(Infer, SizesStaySymbolic) {
  EXPECT_EQ(inferred(R"(input x: f32[n,3,h,9]
      output y = conv(x, f32[8,3,3,3] {0}, f32[8] {0}, strides=[2,2], dilations=[1,2],
                      pads_before=[1,0], pads_after=[1,0]))"),
            "f32[n,8,floor((h+1)/2),3]");
  EXPECT_EQ(inferred("input a: f32[n,m] input b: f32[2,4] output y = concat(a, b)"), "f32[n+2,4]");
  EXPECT_EQ(inferred("input a: f32[n,1,2,5] input b: f32[3,5,m] output y = matmul(a, b)"),
            "f32[n,3,2,m]");
}

TEST(Infer, OnlyAProvedMismatchIsAnError) {
  EXPECT_EQ(inferred("input a: f32[n] input b: f32[4] output y = add(a, b)"), "f32[4]");
  EXPECT_TRUE(rejected("input a: f32[1,200] input b: f32[128] y = add(a, b)",
                       "axis 1 is 200 on the left and 128 on the right"));
  EXPECT_TRUE(rejected("input a: f32[2] input b: f16[2] y = add(a, b)", "same element type"));
  EXPECT_TRUE(
      rejected("input a: f32[n] y = slice(a, starts=[n], sizes=[1], steps=[1])", "outside"));
  EXPECT_TRUE(rejected("input a: f32[2] y = add(a)", "add takes 2 inputs, not 1"));
}

TEST(Verify, EverySymbolNeedsABinder) {
  EXPECT_TRUE(rejected("input x: f32[n] output y = iota(count=m)", "nothing gives size m a value"));
}

TEST(Graph, ABinderLivesAsLongAsItsSymbolIsUsed) {
  Graph graph = parse_graph(R"(input k: i64[]
      a = bind_dims(k, symbols=[?0])
      b = bind_dims(k, symbols=[?1])
      output y = iota(count=?0))");
  EXPECT_TRUE(graph.remove_dead_nodes());
  EXPECT_EQ(graph.nodes().size(), 3);
  EXPECT_TRUE(agree(eval::run(graph, Tensors{tensor("i64[] {2}")})[0], tensor("i64[2] {0, 1}")));
  EXPECT_TRUE(refuses([&] { eval::run(graph, Tensors{tensor("i64[] {-2}")}); }, "out of range"));
}

TEST(Graph, InputErrorsExplainTheSymbols) {
  const Graph graph = parse_graph("dim n: 1..4 input a: f32[n] input b: f32[n]");
  const auto given = [&](int64_t a, int64_t b) {
    return [=, &graph] {
      eval::run(graph, Tensors{Tensor::empty(DType::kF32, {a}), Tensor::empty(DType::kF32, {b})});
    };
  };
  EXPECT_TRUE(
      refuses(given(2, 3), "input 'b' is f32[3], but the model takes f32[n], where n is 2"));
  EXPECT_TRUE(refuses(given(5, 5), "where n is from 1 to 4"));
}

TEST(Rewrite, UseCountsFollowEachReplacement) {
  std::vector<int> counts;
  const auto drop_double_negation = [&](Graph& graph) {
    return rewrite<Unary>(graph, [&](const Unary& op, Node node, Builder& b) -> Replacement {
      const Unary* inner = node.input(0).producer().as<Unary>();
      if (op.kind != UnaryKind::kNeg) counts.push_back(node.input(0).use_count());
      b.add(Unary{UnaryKind::kExp}, node.input(0));  // Abandoned, so it must not count.
      const bool twice = op.kind == UnaryKind::kNeg && inner && inner->kind == op.kind;
      return twice ? node.input(0).producer().input(0) : kKeep;
    });
  };
  test::expect_rewrite(drop_double_negation, "input x: f32[n] output y = relu(neg(neg(x)))",
                       "input x: f32[n] output y = relu(x)");
  EXPECT_EQ(counts, std::vector{1});
}

TEST(Fold, ShapeArithmeticVanishes) {
  const Graph graph = eval::specialize(parse_graph(R"(input x: f32[n,m]
      shape = dim_tensor(values=[n,m], shape=[2])
      count = mul(gather(shape, i64[1] {0}), gather(shape, i64[1] {-1}))
      target = select(equal(count, i64[] {-1}), i64[] {1}, count)
      bound = bind_dims(target, symbols=[?0])
      output y = reshape(x, shape=[?0]))"),
                                       {});
  EXPECT_EQ(to_text(graph), "input x: f32[n,m]\n%0 = reshape(x, shape=[m*n])\noutput y = %0\n");
}

TEST(Fold, LeavesCompressedWeightsLargeFillsAndErrorsAlone) {
  for (const char* text : {"output y = dequantize(i8[2] {1, 2}, f32[] {2}, i8[] {0})",
                           "output y = broadcast(f32[] {1}, shape=[1000,1000])",
                           "output y = div(i32[] {1}, i32[] {0})"}) {
    EXPECT_EQ(to_text(eval::specialize(parse_graph(text), {})), to_text(parse_graph(text)));
  }
}

TEST(Specialize, NamesTheNodeThatCannotTakeASize) {
  const Graph graph = parse_graph(R"(input x: f32[n] output y = add(x, f32[4] {1}) @ "skip")");
  EXPECT_TRUE(refuses([&] { eval::specialize(graph, {{"n", 3}}); }, "node 'skip' (add): cannot"));
}

TEST(Control, OnlyTheBranchTakenHasToFit) {
  Graph graph;
  Builder b(graph, eval::fold);
  const Value condition = b.input("c", {DType::kBool, {}});
  const Value x = b.input("x", {DType::kF32, {Dim::symbol("n")}});
  const auto pairs = [&](Builder& inner) { return Values{inner.reshape(x, {2, 2})}; };
  const auto row = [&](Builder& inner) { return Values{unsqueeze(inner, x, {0})}; };
  b.output("y", build_if(b, condition, pairs, row)[0]);
  const Graph fixed = eval::specialize(graph, {{"n", 3}});
  verify(fixed);
  Tensors inputs{tensor("bool[] {0}"), tensor("f32[3] {1, 2, 3}")};
  EXPECT_TRUE(agree(eval::run(fixed, inputs)[0], tensor("f32[1,3] {1, 2, 3}")));
  inputs[0] = tensor("bool[] {1}");
  EXPECT_TRUE(refuses([&] { eval::run(fixed, inputs); }, "cannot reshape f32[3]"));
}

TEST(Control, ALoopCarriesGrowingValuesAndStacksScannedOnes) {
  Graph graph;
  Builder b(graph, eval::fold);
  const Value limit = b.input("limit", {DType::kI64, {}});
  const Value x = b.input("x", {DType::kI64, {1}});
  const Values results =
      build_loop(b, limit, {}, {x}, [&](Builder& inner, Value i, const Values& carried) {
        const Value next = Term{inner, x} + i;
        return Values{Term{inner, i} < 1.0, inner.add(Concat{0}, carried[0], next), next};
      });
  b.output("grown", results[0]);
  b.output("scanned", results[1]);
  verify(graph);
  Tensors outputs = eval::run(graph, Tensors{tensor("i64[] {9}"), tensor("i64[1] {5}")});
  EXPECT_TRUE(agree(outputs[0], tensor("i64[3] {5, 5, 6}")));
  EXPECT_TRUE(agree(outputs[1], tensor("i64[2,1] {5, 6}")));
  outputs = eval::run(graph, Tensors{tensor("i64[] {0}"), tensor("i64[1] {5}")});
  EXPECT_TRUE(agree(outputs[1], tensor("i64[0,1] {}")));
}

}  // namespace
}  // namespace pippin
