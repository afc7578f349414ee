#include "driver/without_fp16.h"

#include "ir/builder.h"
#include "ir/ops/core.h"

namespace pippin {
namespace {

DType widened(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16 ? DType::kF32 : dtype;
}

Graph widened_graph(const Graph& graph, bool keep_interface);

Op widened_op(const Op& original) {
  const Op op = original.clone();
  for (const Field& field : op.fields()) {
    if (const auto* value = std::get_if<EnumRef>(&field.value)) {
      if (value->names.data() != enum_names(DType{}).data()) continue;
      *value->value = static_cast<uint8_t>(widened(static_cast<DType>(*value->value)));
    } else if (Tensor* const* tensor = std::get_if<Tensor*>(&field.value)) {
      **tensor = (*tensor)->widened(widened((*tensor)->dtype()));
    } else if (Types* const* types = std::get_if<Types*>(&field.value)) {
      for (TensorType& type : **types) type.dtype = widened(type.dtype);
    } else if (Region* const* region = std::get_if<Region*>(&field.value)) {
      **region = std::make_shared<Graph>(widened_graph(***region, false));
    }
  }
  return op;
}

Graph widened_graph(const Graph& graph, bool keep_interface) {
  Graph copy;
  Builder b(copy);
  Values twins(graph.value_count());
  for (const Node node : graph.nodes()) {
    Values inputs;
    for (const Value input : node.inputs()) inputs.push_back(twins[input.id()]);
    b.set_source(node.source_ref());
    const bool keep = keep_interface && node.as<Input>();
    const Values results = b.add_results(keep ? node.op() : widened_op(node.op()), inputs);
    for (const Value result : results) {
      twins[node.result(result.index()).id()] = b.cast(result, widened(result.dtype()));
    }
  }
  for (const auto& [name, output] : graph.outputs()) {
    const Value twin = twins[output.id()];
    b.output(name, keep_interface ? b.cast(twin, output.dtype()) : twin);
  }
  return copy;
}

}  // namespace

Graph without_fp16(const Graph& graph) { return widened_graph(graph, true); }

}  // namespace pippin
