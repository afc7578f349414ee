#include "driver/without_fp16.h"

#include "ir/copy.h"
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
  Graph copy = copy_graph(graph, [&](Node node, Values inputs, Builder& b) {
    const bool keep = keep_interface && node.as<Input>();
    Values results = b.add_results(keep ? node.op() : widened_op(node.op()), std::move(inputs));
    for (Value& result : results) result = b.cast(result, widened(result.dtype()));
    return results;
  });
  if (!keep_interface) return copy;
  Builder b(copy);
  std::vector<NamedValue> outputs = copy.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value& output = outputs[i].value;
    b.set_source(output.producer().source_ref());
    output = b.cast(output, graph.outputs()[i].value.dtype());
  }
  copy.set_outputs(std::move(outputs));
  return copy;
}

}  // namespace

Graph without_fp16(const Graph& graph) { return widened_graph(graph, true); }

}  // namespace pippin
