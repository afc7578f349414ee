#include <gmock/gmock.h>

#include <filesystem>

#include "base/bytes.h"
#include "base/format.h"
#include "base/output_file.h"
#include "compiler/compile.h"
#include "compiler/coreml/lower.h"
#include "compiler/coreml/ops/table.h"
#include "compiler/pass.h"
#include "compiler/shapes.h"
#include "compiler/summary.h"
#include "ir/ops/layout.h"
#include "ir/text.h"
#include "mil/package.h"
#include "support/expect.h"

namespace pippin {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

Model one_function(std::string_view text) {
  Model model;
  model.functions.push_back({.graph = parse_graph(text)});
  return model;
}

CompileOptions for_size(std::string_view shape) {
  return {.precision = PrecisionMode::kFp16,
          .shapes = {parse_shape_request(shape)},
          .keep_small_partitions = true};
}

// The type and result type of each operation that does work: "linear:f16".
std::vector<std::string> work_of(const mil::Package& package) {
  std::vector<std::string> work;
  for (const mil::Operation& operation : package.functions.at(0).body.operations) {
    if (operation.type == "const" || operation.type == "cast") continue;
    work.push_back(format_text("{}:{}", operation.type, operation.outputs[0].type.dtype));
  }
  return work;
}

std::vector<std::string> work_of_variant(std::string_view text, const CompileOptions& options) {
  const Program program = compile_program(one_function(text), options).program;
  const Variant& variant = program.partitions().at(0).variants.at(0);
  return work_of(mil::decode(variant.payload, variant.blobs));
}

// The division can move into the weight only once the size is known.
std::string scaled_by_size(std::string_view weight) {
  return format_text(R"(
      input x: f32[n,8]
      size = dim_tensor(values=[n], shape=[])
      count = cast(size, to=f32)
      dense = linear(x, f32[4,8] {{{}}}, f32[4] {{0}}) @ "dense"
      output y = div(dense, count) @ "mean")",
                     weight);
}

TEST(SharedStep, AVariantIsOptimizedForItsSizesAsAPackageIs) {
  const std::string model = scaled_by_size("random 1");
  const CompileOptions options = for_size("x=4x8");
  EXPECT_THAT(work_of_variant(model, options), ElementsAre("linear:f16"));
  EXPECT_THAT(work_of(compile_package(one_function(model), options).package),
              ElementsAre("linear:f16"));
}

TEST(SharedStep, ALayerKeptInFp32IsNotFusedIntoOneInFp16) {
  CompileOptions options = for_size("x=4x8");
  options.fp32_layers = {"mean"};
  EXPECT_THAT(work_of_variant(scaled_by_size("random 1"), options),
              ElementsAre("linear:f16", "real_div:f32"));
}

TEST(SharedStep, AWeightThatFusingTakesOutOfRangeStaysInFp32) {
  EXPECT_THAT(work_of_variant(scaled_by_size("0.001"), for_size("x=1000x8")),
              ElementsAre("linear:f32"));
}

TEST(PassRunner, NamesThePassThatLeavesAGraphMalformed) {
  Graph graph = parse_graph("input x: f32[1]\n output y = neg(x)");
  const Pass invent_size{"invent_size", [](Graph& changed) {
                           changed.append(Broadcast{Shape{Dim::symbol("stray", 1, 9)}},
                                          {changed.inputs()[0].value}, nullptr);
                           return true;
                         }};
  EXPECT_THAT([&] { PassRunner().run(invent_size, graph); },
              ThrowsMessage<InternalError>(AllOf(HasSubstr("'invent_size'"), HasSubstr("stray"))));
}

std::vector<std::string> files_in(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return {names.begin(), names.end()};
}

TEST(DumpPasses, WritesTheSourceEachChangeAndWhatWasLowered) {
  const test::ScratchFolder scratch;
  CompileOptions options = for_size("x=4x8");
  options.dump_passes = scratch / "new/folder";
  options.fp32_layers = {"bend"};
  compile_package(one_function(R"(
      input x: f32[n,8]
      same = mul(x, f32[] {1})
      output y = tanh(same) @ "bend")"),
                  options);
  ASSERT_THAT(files_in(options.dump_passes),
              ElementsAre("0001-mlpackage-source.ir", "0002-mlpackage-specialize.ir",
                          "0003-mlpackage-remove_identities.ir", "0004-mlpackage-lower.ir"));
  const Bytes last = Bytes::map_file(options.dump_passes + "/0004-mlpackage-lower.ir");
  EXPECT_THAT(last.view(), HasSubstr("# in fp32: node 'bend'"));
  EXPECT_EQ(to_text(parse_graph(last.view())),
            to_text(parse_graph("input x: f32[4,8]\n output y = tanh(x)")));
}

TEST(DumpPasses, ReplacesNothingAndKeepsANameInsideTheFolder) {
  const test::ScratchFolder scratch;
  const std::string folder = scratch / "passes";
  const Graph graph = parse_graph("input x: f32[1]\n output y = neg(x)");
  const PassRunner passes(folder, "form");
  write_file(folder + "/0001-form-source.ir", "mine");
  passes.show("source", graph);
  passes.for_part("../a b/" + std::string(300, 'c'), graph).show("source", graph);
  PassRunner(folder, "later").show("source", graph);

  EXPECT_EQ(Bytes::map_file(folder + "/0001-form-source.ir").view(), "mine");
  EXPECT_THAT(files_in(folder), ElementsAre("0001-form-source.ir", "0002-form-source.ir",
                                            ::testing::MatchesRegex("0003-form-_+a_b_c+-source.ir"),
                                            "0004-later-source.ir"));
  EXPECT_TRUE(test::refuses([&] { PassRunner(folder + "/0001-form-source.ir", "form"); },
                            "cannot dump passes into"));
}

TEST(Lowering, OneThatThrowsIsABugThatNamesTheNode) {
  const Graph graph =
      parse_graph("input x: f32[2,3]\n output y = transpose(x, perm=[1,0]) @ \"turn\"");
  coreml::LoweringTable table;
  table.add(
      +[](const Transpose&, const coreml::Site&) -> coreml::Lowered { throw Error("a slip"); });
  coreml::MilBuilder mil(mil::Opset::kCoreML7);
  const coreml::Vars values;
  const coreml::Site site{mil, graph.nodes().back(), DType::kF32, true, false, values};
  EXPECT_THAT([&] { table.lower(site); },
              ThrowsMessage<InternalError>(AllOf(HasSubstr("'turn'"), HasSubstr("a slip"))));
}

// After the reshape, no value shows the size that the last node needs.
constexpr std::string_view kHiddenSize = R"(
    input x: f32[n,m]
    flat = reshape(x, shape=[n*m]) @ "flatten"
    size = dim_tensor(values=[n], shape=[])
    count = cast(size, to=f32)
    output y = div(flat, count) @ "mean")";

TEST(Lowering, ASizeThatNoInputShowsIsDeclined) {
  const Graph part = parse_graph(R"(
      input x: f32[n*m]
      output first = dim_tensor(values=[n], shape=[]) @ "first"
      output second = dim_tensor(values=[2*n], shape=[]) @ "second")");
  const auto blockers = coreml::find_blockers(part, {});
  for (const int id : {1, 2}) EXPECT_THAT(blockers[id].value_or(""), HasSubstr("does not follow"));

  CompileOptions options = for_size("x=2..9x2..9");
  options.cpu_nodes = {"flatten"};
  const Program program = compile_program(one_function(kHiddenSize), options).program;
  ASSERT_EQ(program.partitions().size(), 1);
  EXPECT_THAT(program.partitions()[0].reasons, Contains(HasSubstr("size n does not follow")));
  EXPECT_THAT(work_of_variant(kHiddenSize, for_size("x=2..9x2..9")), Not(::testing::IsEmpty()));
}

TEST(Lowering, AScaleThatContradictsTheSizesIsDeclinedByEachDelegate) {
  for (const Backend backend : {Backend::kCoreMl, Backend::kMps}) {
    const Model model = one_function(R"(
        input x: f32[4]
        output y = resize(x, sizes=[400], scales=[2], mode=cubic))");
    const Program program = compile_program(model.clone(), {.backends = {backend}}).program;
    EXPECT_THAT(summarize(program).cuts.at(0).reason,
                HasSubstr("cannot take axis 0 from 4 to 400"));
  }
}

}  // namespace
}  // namespace pippin
