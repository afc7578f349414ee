#include <gmock/gmock.h>

#include "base/format.h"
#include "compiler/compile.h"
#include "eval/interpreter.h"
#include "ir/ops/elementwise.h"
#include "ir/text.h"
#include "runtime/apple/delegates.h"
#include "runtime/apple/mps_legalize.h"
#include "runtime/apple/mps_ops.h"
#include "runtime/session.h"
#include "runtime/stages.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr std::string_view kThreeLayers = R"(
    input x: f32[n,4]
    a = sin(x) @ "first"
    b = cos(a) @ "second"
    output y = tanh(b) @ "third")";

Program for_mps(std::string_view text, PrecisionMode mode, std::set<std::string> fp32_layers = {}) {
  Model model;
  model.functions.push_back({.graph = parse_graph(text)});
  const CompileOptions options{.backends = {Backend::kMps},
                               .precision = mode,
                               .fp32_layers = std::move(fp32_layers),
                               .require_full = true};
  return compile_program(std::move(model), options).program;
}

// The type that each function works in, in the graph that the device is given.
std::string working_types(const Graph& partition, const Variant& variant) {
  const Graph legal = apple::legalize_for_mps(partition, variant, {{"n", 2}});
  std::vector<DType> types;
  for (const Node node : legal.nodes()) {
    if (node.as<Unary>()) types.push_back(node.result().dtype());
  }
  return join(types, " ");
}

std::string working_types(const Program& program) {
  return working_types(program.stages().partitions.at(0).graph,
                       program.partitions()[0].variants.at(0));
}

void expect_right_on_the_double(const Program& program, const Tensors& inputs) {
  Session session(program, {.threads = 1, .delegates = {make_mps_delegate()}, .strict = true});
  EXPECT_TRUE(agree(session.run(inputs)[0], eval::run(session.function().graph, inputs)[0], 3e-3));
}

TEST(MpsPrecision, FollowsThePlanThroughAFile) {
  const ScratchFolder scratch;
  for_mps(kThreeLayers, PrecisionMode::kFp16, {"second"}).save(scratch / "m.pippin");
  const Program program = Program::load(scratch / "m.pippin");
  EXPECT_EQ(working_types(program), "f16 f32 f16");
  EXPECT_EQ(program.partitions()[0].variants[0].inputs.at(0).dtype, DType::kF16);
  expect_right_on_the_double(program, {random_tensor(DType::kF32, {3, 4})});
}

TEST(MpsPrecision, ALayerInFp32ReadsItsInputUnrounded) {
  const Program program = for_mps(kThreeLayers, PrecisionMode::kFp16, {"first"});
  expect_right_on_the_double(program, {tensor("f32[1,4] {5001.3, 70000.5, -9999.9, 3000.7}")});
}

TEST(MpsPrecision, IsFp32UnlessFp16IsAskedFor) {
  for (const auto mode : {PrecisionMode::kAuto, PrecisionMode::kMixed, PrecisionMode::kFp32}) {
    const Program program = for_mps(kThreeLayers, mode);
    EXPECT_EQ(program.partitions()[0].variants.at(0).precision, Precision::kFp32);
    EXPECT_EQ(working_types(program), "f32 f32 f32");
  }
}

TEST(MpsPrecision, ARowThatAHugeMaskHidesGivesNoNan) {
  const Tensors inputs = {Tensor::full(DType::kF32, {1, 2, 2}, 0.5),
                          tensor("f32[1,2,2] {0, -3e38, -3e38, -3e38}")};
  for (const char* layers : {"s = add(x, mask)\n output y = softmax(s, axis=2)",
                             "output y = attention(x, x, x, mask, scale=1)",
                             R"(s = add(x, f32[2,2] {0, -3e38, -3e38, -3e38})
                                output y = softmax(s, axis=2))"}) {
    const std::string text =
        format_text("input x: f32[1,2,2]\n input mask: f32[1,2,2]\n{}", layers);
    const Program program = for_mps(text, PrecisionMode::kFp16);
    ASSERT_EQ(program.partitions()[0].variants.at(0).precision, Precision::kPerNode);
    expect_right_on_the_double(program, inputs);
  }
}

TEST(MpsPrecision, AnFp16VariantWithNoPlanKeepsItsRule) {
  const Graph graph = parse_graph(R"(
      input x: f32[n,4]
      a = sin(x)
      huge = mul(a, f32[] {1e6})
      b = cos(huge)
      c = softmax(b, axis=1)
      output y = tanh(c))");
  const Variant variant{.inputs = {{"x", DType::kF16}}, .precision = Precision::kFp16};
  EXPECT_EQ(working_types(graph, variant), "f16 f32 f16");
}

TEST(MpsPrecision, RefusesAPlanThatDoesNotFitItsGraph) {
  const Graph graph = parse_graph(kThreeLayers);
  Variant variant{.inputs = {{"x", DType::kF32}}, .precision = Precision::kPerNode};
  variant.payload = Bytes(std::string("sh"));
  EXPECT_TRUE(refuses([&] { working_types(graph, variant); }, "is for 2 nodes"));
  variant.payload = Bytes(std::string("shh?"));
  EXPECT_TRUE(refuses([&] { working_types(graph, variant); }, "unknown type"));
}

TEST(MpsLowering, OneThatThrowsIsABugThatNamesTheNode) {
  const Graph graph = parse_graph("input x: f32[2]\n output y = add(x, x) @ \"sum\"");
  Graph legal;
  Builder b(legal);
  const Values unlike = {b.input("a", {DType::kF32, {2}}), b.input("b", {DType::kF32, {3}})};
  EXPECT_THAT(
      [&] { apple::add_mps_ops(b, graph.nodes().back(), unlike); },
      ::testing::ThrowsMessage<InternalError>(AllOf(HasSubstr("MPSGraph"), HasSubstr("'sum'"))));
}

TEST(MpsLowering, DeclinesScoresThatNoTensorCouldHold) {
  const Graph graph =
      parse_graph("input x: f32[1,4194304,1]\n output y = attention(x, x, x, scale=1)");
  EXPECT_THAT(apple::find_mps_blockers(graph).back().value_or(""), HasSubstr("2^31"));
}

}  // namespace
}  // namespace pippin::test
