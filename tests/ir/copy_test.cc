#include "ir/copy.h"

#include "ir/ops/elementwise.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin {
namespace {

constexpr std::string_view kChecked = R"(
    input x: f32[n]
    unused = cos(x) @ "spare"
    positive = greater(x, f32[] {0})
    assert(positive, message="x must be positive")
    output y = neg(x) @ "last")";

std::string with_sources(const Graph& graph) { return to_text(graph, {.sources = true}); }

TEST(CopyGraph, KeepsDeadNodesAndGivesNewOnesTheOldSource) {
  const Graph graph = parse_graph(kChecked);
  const Graph copy = copy_graph(graph, [](Node node, Values inputs, Builder& b) {
    const Op op = node.as<Unary>() ? Op(Unary{UnaryKind::kSin}) : node.op();
    return b.add_results(op, std::move(inputs));
  });
  verify(copy);
  EXPECT_EQ(with_sources(copy), with_sources(parse_graph(R"(
      input x: f32[n]
      unused = sin(x) @ "spare"
      positive = greater(x, f32[] {0})
      assert(positive, message="x must be positive")
      output y = sin(x) @ "last")")));
}

TEST(CopyGraph, LeavesOutOnlyNodesWithoutResults) {
  const Graph graph = parse_graph(kChecked);
  const Graph copy = copy_graph_without(graph, [](Node node) { return node.result_count() == 0; });
  EXPECT_EQ(copy.nodes().size(), graph.nodes().size() - 1);
  EXPECT_THROW(copy_graph_without(graph, [](Node node) { return node.as<Unary>() != nullptr; }),
               InternalError);
}

TEST(GraphCopier, CopiesAPartOntoValuesThatItIsGiven) {
  const Graph graph = parse_graph(kChecked);
  const Value x = graph.inputs()[0].value;
  Graph part;
  GraphCopier copier(part);
  EXPECT_FALSE(copier.twin(x));
  copier.set_twin(x, Builder(part).input("given", {DType::kF32, {3}}));
  copier.copy(graph.nodes().back());
  copier.copy_outputs(graph);
  EXPECT_EQ(with_sources(part),
            with_sources(parse_graph("input given: f32[3]\n output y = neg(given) @ \"last\"")));
}

}  // namespace
}  // namespace pippin
