#include "compiler/precision_plan.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/coreml/precision/rules.h"
#include "ir/cost.h"

namespace pippin {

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

bool PrecisionPlan::survives(const Graph& before, const Graph& after) const {
  using coreml::precision::only_moves;
  using coreml::precision::works_on_floats;
  std::unordered_set<const Source*> remaining;
  bool has_fp16 = false;
  for (const Node node : after.nodes()) {
    if (!works_on_floats(node)) continue;
    remaining.insert(node.source_ref().get());
    has_fp16 |= of(node).float_type == DType::kF16;
  }
  return !has_fp16 || std::ranges::none_of(before.nodes(), [&](Node node) {
    return works_on_floats(node) && !only_moves(node) && of(node).float_type == DType::kF32 &&
           !remaining.contains(node.source_ref().get());
  });
}

void Arithmetic::add(Node node, DType float_type, const Bindings& sizes) {
  const double flops = estimate_flops(node, sizes);
  total += flops;
  if (float_type == DType::kF16) in_fp16 += flops;
}

}  // namespace pippin
