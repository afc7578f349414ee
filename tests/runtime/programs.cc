#include "runtime/programs.h"

#include <gtest/gtest.h>

#include "eval/interpreter.h"
#include "ir/ops/core.h"
#include "ir/text.h"
#include "runtime/stages.h"

namespace pippin::test {
namespace {

std::vector<Port> ports_for(const std::vector<NamedValue>& values) {
  std::vector<Port> ports;
  for (const auto& [name, value] : values) {
    ports.push_back({name, is_float(value.dtype()) ? DType::kF32 : DType::kI32});
  }
  return ports;
}

struct FakeExecutable : Executable {
  FakeExecutable(const FakeDelegate& delegate, const Graph& graph, const Variant& variant)
      : delegate(delegate), graph(graph), variant(variant) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const Bindings& bindings) override {
    ++delegate.calls;
    if (!delegate.computes) return;
    Tensors arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value value = graph.inputs()[i].value;
      const Ints shape = value.shape().substitute(bindings).to_ints();
      EXPECT_EQ(inputs[i].dtype(), variant.inputs[i].dtype);
      EXPECT_EQ(inputs[i].shape(), port_shape(shape));
      arguments.push_back(inputs[i].cast(value.dtype()).reshaped(shape));
    }
    const Tensors results = eval::run(graph, arguments, bindings);
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_EQ(outputs[i].shape(), port_shape(results[i].shape()));
      results[i].read(0, results[i].size(), variant.outputs[i].dtype, outputs[i].mutable_bytes());
    }
    if (delegate.after_run) delegate.after_run(outputs);
  }

  const FakeDelegate& delegate;
  const Graph& graph;
  const Variant& variant;
};

}  // namespace

Model model_of(std::string_view text) {
  Model model;
  model.functions.push_back({.graph = parse_graph(text)});
  return model;
}

Program partitioned(Model model, const std::vector<std::vector<Variant::SizeRange>>& sizes) {
  const Graph& graph = model.functions[0].graph;
  Partitions partitions;
  for (const Node node : graph.nodes()) {
    if (node.as<Input>() || node.as<Constant>() || node.source().name == "unlisted") continue;
    const Backend backend = node.source().name == "delegated" ? Backend::kCoreMl : Backend::kCpu;
    if (partitions.empty() || partitions.back().backend != backend) partitions.push_back({backend});
    partitions.back().nodes.push_back(node.id());
    if (backend == Backend::kCpu) partitions.back().reasons.emplace_back("the test says so");
  }
  const Stages stages = split_into_stages(graph, partitions);
  for (size_t i = 0; i < partitions.size(); ++i) {
    if (partitions[i].backend == Backend::kCpu) continue;
    const Graph& part = stages.partitions[i].graph;
    for (const auto& ranges : sizes) {
      partitions[i].variants.push_back(
          {ranges, ports_for(part.inputs()), ports_for(part.outputs())});
    }
  }
  return {std::move(model), {partitions}};
}

std::unique_ptr<Executable> FakeDelegate::load(const Graph& graph, const Variant& variant) const {
  ++loads;
  if (on_load) on_load(variant);
  return std::make_unique<FakeExecutable>(*this, graph, variant);
}

}  // namespace pippin::test
