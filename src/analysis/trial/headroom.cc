#include "analysis/trial/headroom.h"

#include "analysis/trial/probes.h"
#include "analysis/trial/relay.h"
#include "analysis/without_fp16.h"
#include "compiler/coreml/precision/rules.h"
#include "eval/peak.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"

namespace pippin {
namespace {

using coreml::precision::float_data;
using coreml::precision::ValueSet;

// Real inputs may give values this many times those of the sample.
constexpr double kHeadroom = 16;
constexpr double kLargestSafeValue = Half::kMax / kHeadroom;

void keep_around_large_values(const Graph& graph, const Tensors& inputs, int threads,
                              CompileOptions& options) {
  const std::vector<coreml::NodePrecision> plan = coreml::plan_precision(graph, options);
  Values computed;
  for (const Node node : graph.nodes()) {
    if (plan[node.id()].saturates) continue;  // A mask is large on purpose, and is looked after.
    for (const Value result : node.results()) {
      if (is_float(result.dtype()) && !float_data(node).empty()) computed.push_back(result);
    }
  }
  ValueSet large(graph);
  for (Relay relay(graph, computed, inputs); !relay.batch().empty();) {
    const std::span<const Value> batch = relay.batch();
    const Program source(model_of(without_fp16(relay.probe())));
    const Tensors values = run_once(source, 0, relay.inputs(), threads);
    for (size_t i = 0; i < batch.size(); ++i) {
      if (finite_peak(values[i]) > kLargestSafeValue) large.add(batch[i]);
    }
    relay.advance(values);
  }
  for (const Node node : graph.nodes()) {
    Values touched = node.inputs();
    if (node.as<Attention>()) touched.resize(3);  // It bounds its own mask.
    if (plan[node.id()].float_type == DType::kF16 && !plan[node.id()].saturates &&
        (large.has_any(touched) || large.has_any(node.results()))) {
      options.fp32_layers.insert(node.source().name);
    }
  }
}

}  // namespace

Values normalised_values(const Graph& graph) {
  Values values;
  for (const Node node : graph.nodes()) {
    const bool squares =
        coreml::is_kind<Binary>(node, {BinaryKind::kMul}) && node.input(0) == node.input(1);
    if ((squares || node.as<LayerNorm>()) && !float_data(node).empty())
      values.push_back(node.input(0));
  }
  return values;
}

bool keep_headroom(const Trial& trial, CompileOptions& options) {
  const size_t before = options.fp32_layers.size();
  for (const Trial::Sample& sample : trial.samples()) {
    if (sample.norm_peak <= kLargestSafeValue) continue;
    keep_around_large_values(at_sizes_of(trial.graph_of(sample), sample.inputs), sample.inputs,
                             trial.threads(), options);
  }
  return options.fp32_layers.size() > before;
}

}  // namespace pippin
