#include "eval/interpreter.h"
#include "ir/text.h"
#include "runtime/session.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

TEST(UndecidedSizes, AreAnErrorOnBothEngines) {
  Model model;
  model.functions.push_back({.graph = parse_graph(R"(input x: f32[n*m]
                                                     output y = reshape(x, shape=[n,m]))")});
  const Tensors inputs = {tensor("f32[6] {1}")};
  const char* cause = "do not decide size";
  EXPECT_TRUE(refuses([&] { eval::run(model.functions[0].graph, inputs); }, cause));
  EXPECT_TRUE(refuses([&] { Session(Program(model.clone())).run(inputs); }, cause));
}

}  // namespace
}  // namespace pippin::test
