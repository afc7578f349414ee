// Limits that hold for a graph from any source. tests/hostile has those of each format.
#include "ir/compose/control.h"
#include "ir/ops/layout.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

// Each loop's carried value grows, so each body is built twice for each time that its loop is.
Value nested_loops(Builder& b, Value x, int depth) {
  return build_loop(b, {}, {}, {x}, [&](Builder& body, Value, const Values& carried) {
    const Value inner = depth > 1 ? nested_loops(body, x, depth - 1) : x;
    return Values{body.scalar(1, DType::kBool), body.add(Concat{0}, carried[0], inner)};
  })[0];
}

TEST(Limits, NestedLoopsDoNotMultiplyWithoutEnd) {
  Graph graph;
  Builder b(graph);
  const Value x = b.input("x", {DType::kF32, {2}});
  EXPECT_TRUE(refuses([&] { nested_loops(b, x, 30); }, "limit of 4096 bodies"));
  EXPECT_FALSE(nested_loops(b, x, 5).shape().is_static());
}

TEST(Limits, ATensorHasAtMostTwoToTheFortyElements) {
  EXPECT_EQ(parse_graph("input x: f32[1048576,1048576]").inputs().size(), 1);
  EXPECT_TRUE(refuses([] { parse_graph("input x: f32[n,1048576,1048577]"); }, "limit is 2^40"));
}

TEST(Limits, AWindowsNumbersFitThirtyTwoBits) {
  const auto pool = [] {
    parse_graph(R"(input x: f32[1,1,4]
                   y = max_pool(x, kernel=[1], strides=[2147483648], dilations=[1],
                                pads_before=[0], pads_after=[0]))");
  };
  EXPECT_TRUE(refuses(pool, "the limit is 2147483647"));
}

}  // namespace
}  // namespace pippin::test
