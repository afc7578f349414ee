#include "compiler/precision_plan.h"

#include "ir/copy.h"
#include "ir/cost.h"

namespace pippin {

Graph with_own_sources(const Graph& graph) {
  return copy_graph(graph, [](Node node, Values inputs, Builder& b) {
    const Op op = with_regions(node.op(), [](const Region& region) {
      return std::make_shared<const Graph>(with_own_sources(*region));
    });
    b.set_source(node.source());
    return b.add_results(op, std::move(inputs));
  });
}

void PrecisionPlan::add(const Graph& graph, const CompileOptions& options) {
  if (options.precision == PrecisionMode::kFp32) return;
  const std::vector<coreml::NodePrecision> plan = coreml::plan_precision(graph, options);
  for (const Node node : graph.nodes()) {
    for (const Region& region : node.op().regions()) add(*region, options);
    // A constant may bear the source of the node that reads it, and has no precision of its own.
    if (node.result_count() > 0 && node.result().constant()) continue;
    const coreml::NodePrecision& planned = plan[node.id()];
    coreml::NodePrecision& known = nodes_.try_emplace(node.source_ref(), planned).first->second;
    if (planned.float_type == DType::kF32 && known.float_type != DType::kF32) known = planned;
  }
}

coreml::NodePrecision PrecisionPlan::of(Node node) const {
  const auto found = nodes_.find(node.source_ref());
  return found == nodes_.end() ? coreml::NodePrecision() : found->second;
}

std::vector<coreml::NodePrecision> PrecisionPlan::of(const Graph& graph) const {
  std::vector<coreml::NodePrecision> plan;
  for (const Node node : graph.nodes()) plan.push_back(of(node));
  return plan;
}

void Arithmetic::add(Node node, DType float_type, const Bindings& sizes) {
  const double flops = estimate_flops(node, sizes);
  total += flops;
  if (float_type == DType::kF16) in_fp16 += flops;
}

}  // namespace pippin
