// What coremltools would never write: Pippin's own interface record, and wrong programs.
#include "frontends/coreml/import.h"

#include <cmath>

#include "eval/interpreter.h"
#include "support/expect.h"

namespace pippin::coreml {
namespace {

using mil::Opset;
using test::agree;
using test::refuses;
using test::tensor;

mil::Operation operation(std::string type, const std::map<std::string, std::string>& inputs,
                         std::vector<mil::NamedType> outputs) {
  mil::Operation op{.type = std::move(type), .name = "layer", .outputs = std::move(outputs)};
  for (const auto& [parameter, name] : inputs) op.inputs[parameter] = {{name}};
  return op;
}

// y = x + x.
mil::Package doubling(const mil::Type& type, Opset opset = Opset::kCoreML7) {
  mil::Function function{.opset = opset, .inputs = {{"x", type}}};
  function.body = {.operations = {operation("add", {{"x", "x"}, {"y", "x"}}, {{"y", type}})},
                   .outputs = {"y"}};
  function.input_features = {{"x", type.dtype, type.shape}};
  function.output_features = {{"y", type.dtype, type.shape}};
  return {.functions = {function}};
}

mil::Operation& first_operation(mil::Package& package) {
  return package.functions[0].body.operations[0];
}

::testing::AssertionResult is_refused(const mil::Package& package, std::string_view text) {
  return refuses([&] { import_package(package); }, text);
}

TEST(CoreMlInterface, IsTheSourcesUnlessThePackagesIsAskedFor) {
  mil::Package package = doubling({.dtype = DType::kI32, .shape = {1}});
  package.functions[0].source_inputs = {{"in:0", "x", DType::kI64, {}}};
  package.functions[0].source_outputs = {{"b", "y", DType::kI64, {}},
                                         {"a", "y", DType::kBool, {1, 1}}};

  const Model model = import_package(package);
  const Graph& graph = model.functions[0].graph;
  EXPECT_EQ(graph.inputs()[0].name, "in:0");
  EXPECT_EQ(graph.outputs()[0].name, "b");
  const Tensors results = eval::run(graph, Tensors{tensor("i64[] {-21}")});
  EXPECT_TRUE(agree(results[0], tensor("i64[] {-42}")));
  EXPECT_TRUE(agree(results[1], Tensor::full(DType::kBool, {1, 1}, 1)));
  EXPECT_TRUE(refuses([&] { eval::run(graph, Tensors{tensor("i64[] {2147483648}")}); },
                      "input 'in:0' has a value outside [-2147483648, 2147483647]"));

  const Model plain = import_package(package, Interface::kPackage);
  EXPECT_EQ(plain.functions[0].graph.inputs()[0].value.type(), (TensorType{DType::kI32, {1}}));
}

TEST(CoreMlImport, RoundsWhereThePackageHasFp16) {
  const Model model = import_package(doubling({.dtype = DType::kF16, .shape = {1}}));
  const Tensors results = eval::run(model.functions[0].graph, Tensors{tensor("f16[1] {40000}")});
  EXPECT_EQ(results[0].at(0), INFINITY);
}

TEST(CoreMlImport, CarriesStateFromCallToCall) {
  const mil::Type type{.dtype = DType::kF16, .shape = {2}};
  mil::Package package = doubling(type, Opset::kCoreML8);
  mil::Function& source = package.functions[0];
  source.inputs.insert(source.inputs.begin(),
                       {"total", {mil::Type::Kind::kState, DType::kF16, 0, {2}}});
  source.body.operations = {operation("read_state", {{"input", "total"}}, {{"y", type}}),
                            operation("add", {{"x", "x"}, {"y", "y"}}, {{"sum", type}}),
                            operation("write_state", {{"input", "total"}, {"data", "sum"}}, {})};

  const Model model = import_package(package);
  const Function& function = model.functions[0];
  ASSERT_EQ(function.inputs().size(), 1);
  Tensor state = function.initial_state.at(0);
  for (const char* before : {"f16[2] {0, 0}", "f16[2] {1, 2}", "f16[2] {2, 4}"}) {
    const Tensors results = eval::run(function.graph, Tensors{tensor("f16[2] {1, 2}"), state});
    EXPECT_TRUE(agree(results[0], tensor(before)));
    state = results[1];
  }
}

TEST(CoreMlImport, HoldsDeclaredTypesToInferredOnes) {
  mil::Package package = doubling({.shape = {2, 3}});
  first_operation(package).outputs[0].type.shape = {3, 2};
  EXPECT_TRUE(is_refused(
      package, "node 'layer' (add): 'y' is declared fp32[3,2], but its operands make it f32[2,3]"));
  first_operation(package).outputs[0].type = {.dtype = DType::kF16, .shape = {2, 3}};
  EXPECT_TRUE(is_refused(package, "declared fp16[2,3]"));
}

TEST(CoreMlImport, DoesNotComputeASharedOperandOfAWeightWithoutEnd) {
  const mil::Type type{.dtype = DType::kF32, .shape = {100'000}};  // Too large to be folded.
  mil::Package package = doubling(type, Opset::kCoreML8);
  mil::Operation ones = operation("const", {}, {{"w", type}});
  ones.attributes["val"] = {.type = type, .tensor = Tensor::full(DType::kF32, type.shape, 1)};
  std::vector<mil::Operation> operations = {ones};
  std::string last = "w";
  for (int i = 0; i < 15; ++i, last += "w") {
    operations.push_back(operation("add", {{"x", last}, {"y", last}}, {{last + "w", type}}));
  }
  operations.push_back(operation("constexpr_sparse_to_dense",
                                 {{"mask", "w"}, {"nonzero_data", last}}, {{"y", type}}));
  package.functions[0].body.operations = operations;
  EXPECT_TRUE(is_refused(package, "its operands must be constants"));
}

TEST(CoreMlImport, RefusesRatherThanGuesses) {
  const auto changed = [](const std::function<void(mil::Operation&)>& change) {
    mil::Package package = doubling({.shape = {2}}, Opset::kCoreML5);
    change(first_operation(package));
    return package;
  };
  EXPECT_TRUE(
      is_refused(changed([](auto& op) { op.inputs["alpha"] = {{"x"}}; }), "no parameter 'alpha'"));
  EXPECT_TRUE(is_refused(changed([](auto& op) { op.inputs.erase("y"); }), "'y' is missing"));
  EXPECT_TRUE(
      is_refused(changed([](auto& op) { op.inputs["y"] = {{"z"}}; }), "nothing defines 'z'"));
  EXPECT_TRUE(is_refused(changed([](auto& op) { op.outputs[0].name = "x"; }), "defined twice"));
  EXPECT_TRUE(
      is_refused(changed([](auto& op) { op.type = "fill_like"; }), "iOS 16 / macOS 13 or later"));
}

TEST(CoreMlImport, ListsEveryUnknownOperationAtOnce) {
  mil::Package package = doubling({.shape = {2}});
  first_operation(package).type = "custom_layer";
  package.functions[0].body.operations.push_back(operation("fft", {}, {}));
  EXPECT_TRUE(is_refused(
      package,
      "2 operations that Pippin does not read:\n  'custom_layer', first in 'layer'\n  'fft'"));
}

}  // namespace
}  // namespace pippin::coreml
