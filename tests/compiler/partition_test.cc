#include "compiler/partition.h"

#include <gmock/gmock.h>

#include <random>

#include "base/format.h"
#include "ir/builder.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/text.h"
#include "runtime/stages.h"
#include "support/expect.h"

namespace pippin {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// It refuses some ops by name, and rank 6 on its edge.
Offer refusing(const Graph& graph, const std::set<std::string_view>& ops,
               Backend backend = Backend::kCoreMl) {
  Offer offer{.backend = backend, .edge_blocker = [](const TensorType& type) {
                return type.rank() > 5 ? std::optional<std::string>("rank 6") : std::nullopt;
              }};
  for (const Node node : graph.nodes()) {
    offer.blockers.emplace_back();
    if (ops.contains(node.op().name()))
      offer.blockers.back() = format_text("no {}", node.op().name());
  }
  return offer;
}

// "coreml(neg add) cpu(sin)"
std::string describe(const Graph& graph, const Partitions& partitions) {
  verify_partitions(graph, partitions);
  std::vector<std::string> parts;
  for (const Partition& partition : partitions) {
    std::vector<std::string_view> ops;
    for (const int id : partition.nodes) ops.push_back(graph.nodes()[id].op().name());
    parts.push_back(format_text("{}({})", partition.backend, join(ops, " ")));
  }
  return join(parts, " ");
}

std::string cut(std::string_view text, const std::set<std::string_view>& refused) {
  const Graph graph = parse_graph(text);
  return describe(graph, partition(graph, {refusing(graph, refused)}));
}

TEST(Partition, CutsWhereOnePartitionWouldFeedItself) {
  constexpr std::string_view kDiamond = R"(
      input x: f32[2]
      a = neg(x)
      b = sin(a)
      output y = add(a, b))";
  EXPECT_EQ(cut(kDiamond, {}), "coreml(neg sin add)");
  EXPECT_EQ(cut(kDiamond, {"sin"}), "coreml(neg) cpu(sin) coreml(add)");
}

TEST(Partition, GathersBranchesWhateverTheirOrderInTheGraph) {
  EXPECT_EQ(cut(R"(input x: f32[2]
                   a = neg(x)
                   output y = sin(a)
                   b = abs(x)
                   output z = sin(b))",
                {"sin"}),
            "coreml(neg abs) cpu(sin sin)");
}

TEST(Partition, StartsOnTheCpuIfThatSavesAVisitToTheDelegate) {
  EXPECT_EQ(cut(R"(input x: f32[2]
                   a = neg(x)
                   b = sin(x)
                   output y = add(a, b))",
                {"sin"}),
            "cpu(sin) coreml(neg add)");
}

TEST(Partition, CopiesConstantsAndShapeComputationsIntoEachPartition) {
  const Graph graph = parse_graph(R"(
      input x: f32[n]
      positions = iota(count=n, dtype=f32)
      scaled = mul(positions, f32[] {2})
      a = add(x, scaled)
      b = sin(a)
      output y = sub(b, scaled))");
  const Partitions partitions = partition(graph, {refusing(graph, {"sin"})});
  EXPECT_EQ(describe(graph, partitions), "coreml(add) cpu(sin) coreml(sub)");
  for (const Stage& stage : split_into_stages(graph, partitions).partitions) {
    EXPECT_EQ(stage.inputs.size(), 1);
    EXPECT_EQ(stage.outputs.size(), 1);
  }
}

TEST(Partition, RunsAShapeComputationThatIsRefusedBeforeTheDelegate) {
  EXPECT_EQ(cut(R"(input x: f32[n]
                   a = neg(x)
                   positions = iota(count=n, dtype=f32)
                   output y = add(a, positions))",
                {"iota"}),
            "cpu(iota) coreml(neg add)");
}

TEST(Partition, ARefusedConstantTakesItsUsersToTheCpu) {
  EXPECT_EQ(cut(R"(input x: f32[2]
                   a = neg(x)
                   output y = add(a, f32[] {1}))",
                {"constant"}),
            "coreml(neg) cpu(add)");
}

TEST(Partition, MovesAssertionsOnSizesAndInputsToTheEntry) {
  const Graph graph = parse_graph(R"(
      input x: f32[n]
      a = neg(x)
      size = dim_tensor(values=[n], shape=[])
      short = less(size, i64[] {9})
      assert(short)
      positive = greater(x, f32[] {0})
      assert(positive)
      output y = abs(a))");
  const Partitions partitions = partition(graph, {refusing(graph, {"assert", "less"})});
  EXPECT_EQ(describe(graph, partitions), "coreml(neg abs)");
  int assertions = 0;
  const Stages stages = split_into_stages(graph, partitions);
  for (const Node node : stages.entry.graph.nodes()) assertions += node.as<Assert>() ? 1 : 0;
  EXPECT_EQ(assertions, 2);
}

TEST(Partition, ChecksAComputedValueWithoutSplittingTheDelegate) {
  EXPECT_EQ(cut(R"(input x: f32[2]
                   a = neg(x)
                   positive = greater(a, f32[] {0})
                   assert(positive)
                   output y = abs(a))",
                {"assert"}),
            "coreml(neg abs) cpu(greater assert)");
}

TEST(Partition, WaitsForASizeThatDataDecides) {
  EXPECT_EQ(cut(R"(input x: f32[4]
                   positive = greater(x, f32[] {0})
                   found = non_zero(positive, count=k)
                   count = dim_tensor(values=[k], shape=[])
                   output y = div(x, cast(count, to=f32)))",
                {"non_zero", "dim_tensor"}),
            "coreml(greater) cpu(non_zero dim_tensor) coreml(cast div)");
}

TEST(Partition, MovesACutToWhereTheValuesCanCross) {
  constexpr std::string_view kDeep = R"(
      input x: f32[4]
      a = neg(x)
      b = reshape(a, shape=[1,1,1,1,2,2])
      c = abs(b)
      d = sin(c)
      e = reshape(d, shape=[4])
      output y = exp(e))";
  EXPECT_EQ(cut(kDeep, {}), "coreml(neg reshape abs sin reshape exp)");
  EXPECT_EQ(cut(kDeep, {"sin"}), "coreml(neg) cpu(reshape abs sin reshape) coreml(exp)");

  const Graph graph = parse_graph(kDeep);
  const Partitions partitions = partition(graph, {refusing(graph, {"sin"})});
  EXPECT_THAT(partitions[1].reasons[1], HasSubstr("enter or leave Core ML: rank 6"));
  EXPECT_EQ(partitions[1].reasons[2], "no sin");
}

TEST(Partition, AValueThatCannotCrossNeverLiesBetweenTwoVisits) {
  EXPECT_EQ(cut(R"(input x: f32[2]
                   a = neg(x)
                   deep = reshape(a, shape=[1,1,1,1,1,2])
                   b = sin(a)
                   c = add(deep, b)
                   output y = reshape(c, shape=[2]))",
                {"sin"}),
            "coreml(neg) cpu(reshape sin add reshape)");
}

TEST(Partition, GivesEachNodeToTheFirstOfferThatTakesIt) {
  const Graph graph = parse_graph(R"(
      input x: f32[2]
      a = neg(x)
      b = sin(a)
      output y = cos(b))");
  const Partitions partitions =
      partition(graph, {refusing(graph, {"sin", "cos"}), refusing(graph, {"cos"}, Backend::kMps)});
  EXPECT_EQ(describe(graph, partitions), "coreml(neg) mps(sin) cpu(cos)");
}

TEST(Partition, DropsSmallPartitionsOfACutGraphOnly) {
  const Graph graph = parse_graph(R"(
      input x: f32[n,512]
      a = matmul(x, f32[512,512] {1})
      b = sin(a)
      c = neg(b)
      output y = sin(c))");
  const auto kept = [&](const std::set<std::string_view>& refused, int64_t n) {
    Partitions partitions = partition(graph, {refusing(graph, refused)});
    drop_small_partitions(graph, {{"n", n}}, partitions);
    return partitions;
  };
  EXPECT_EQ(describe(graph, kept({}, 1)), "coreml(matmul sin neg sin)");
  EXPECT_EQ(describe(graph, kept({"sin"}, 1)), "cpu(matmul sin neg sin)");
  const Partitions large = kept({"sin"}, 100);
  EXPECT_EQ(describe(graph, large), "coreml(matmul) cpu(sin neg sin)");
  EXPECT_THAT(large[1].reasons,
              ::testing::ElementsAre("no sin", HasSubstr("too little"), "no sin"));
}

// No order can have fewer visits to the delegate than the path that enters it most often.
TEST(Partition, MeetsTheLowerBoundOnRandomGraphs) {
  std::mt19937 random(1);
  for (const int size : {5, 8, 12, 20, 30, 50, 80, 200, 20000}) {
    Graph graph;
    Builder b(graph);
    Values values = {b.input("x", {DType::kF32, {2}})};
    std::vector<int> visits = {0};
    std::vector<bool> on_cpu = {true};
    for (int i = 0; i < size; ++i) {
      const auto recent = [&] { return values.size() - 1 - random() % std::min(i + 1, 6); };
      const size_t left = recent();
      const size_t right = recent();
      const bool refused = random() % 4 == 0;
      const auto after = [&](size_t j) { return visits[j] + (on_cpu[j] && !refused ? 1 : 0); };
      visits.push_back(std::max(after(left), after(right)));
      on_cpu.push_back(refused);
      values.push_back(b.add(Binary{refused ? BinaryKind::kPow : BinaryKind::kAdd}, values[left],
                             values[right]));
      b.output(std::to_string(i), values.back());
    }
    const Partitions partitions = partition(graph, {refusing(graph, {"pow"})});
    verify_partitions(graph, partitions);
    int delegated = 0;
    for (const Partition& part : partitions) {
      delegated += part.backend == Backend::kCoreMl ? 1 : 0;
      EXPECT_THAT(part.reasons, Each("no pow"));
    }
    EXPECT_EQ(delegated, *std::max_element(visits.begin(), visits.end())) << size;
  }
}

}  // namespace
}  // namespace pippin
