#include "driver/trial/layer_errors.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "compiler/compile.h"
#include "compiler/passes/optimize.h"
#include "driver/trial/probes.h"
#include "driver/trial/relay.h"
#include "driver/trial/single_run.h"
#include "driver/without_fp16.h"
#include "ir/cost.h"

namespace pippin {
namespace {

constexpr int kMaxOutputRank = 5;  // Core ML's.

bool can_tap(Value value) {
  return is_float(value.dtype()) && value.rank() <= kMaxOutputRank &&
         value.shape().element_count() != 0;
}

// Returns the values to read out. `layer_of` is by node id.
Values find_layers(const Graph& graph, LayerErrors& layers, std::vector<int>& layer_of) {
  Values taps;
  std::map<std::string_view, int> layer_named;
  layer_of.assign(graph.nodes().size(), -1);
  for (const Node node : graph.nodes()) {
    if (node.inputs().empty()) continue;
    const auto [entry, is_new] = layer_named.try_emplace(node.source().name, layers.size());
    if (is_new) layers.push_back({node.source(), {.psnr_db = kExactPsnr}});
    const int index = layer_of[node.id()] = entry->second;
    layers[index].flops += estimate_flops(node);
    for (const Value input : node.inputs()) {
      const int feeder = layer_of[input.producer().id()];
      if (feeder >= 0 && feeder < index) layers[index].feeders.push_back(feeder);
    }
    for (const Value result : node.results()) {
      if (can_tap(result)) taps.push_back(result);
    }
  }
  return taps;
}

}  // namespace

bool LayerError::overflows() const { return result.peak > Half::kMax; }

LayerErrors measure_layers(const Graph& whole, const Tensors& inputs, const CompileOptions* options,
                           double min_psnr, int threads) {
  const Graph graph = at_sizes_of(whole, inputs);
  const std::optional<CompileOptions> planned =
      options ? std::optional(for_copies_of(graph, *options)) : std::nullopt;

  LayerErrors layers;
  std::vector<int> layer_of;
  const Values taps = find_layers(graph, layers, layer_of);
  const auto run = [&](const Program& program, Relay& relay) {
    Tensors results = run_once(program, 0, relay.inputs(), threads);
    relay.advance(results);
    return results;
  };
  for (Relay exact(graph, taps, inputs), rounded = exact; !exact.batch().empty();) {
    const std::span<const Value> batch = exact.batch();
    Model probe = model_of(exact.probe());
    const Tensors expected = run(Program(model_of(without_fp16(probe.functions[0].graph))), exact);
    const Tensors actual = run(
        planned ? compile_program(std::move(probe), *planned).program : Program(std::move(probe)),
        rounded);
    for (size_t i = 0; i < actual.size(); ++i) {
      LayerError& layer = layers[layer_of[batch[i].producer().id()]];
      if (layer.result.non_finite > 0) continue;
      layer.result = compare(layer.source.name, actual[i], expected[i], min_psnr);
    }
  }
  return layers;
}

LayerErrors measure_layers(const LoadedModel& model, const Function& function, Tensors inputs,
                           const CompileOptions& options, double min_psnr, int threads) {
  inputs.insert(inputs.end(), function.initial_state.begin(), function.initial_state.end());
  Graph graph = at_sizes_of(function.graph, inputs);
  if (!model.package) optimize(graph);
  return measure_layers(graph, inputs, model.package ? nullptr : &options, min_psnr, threads);
}

const LayerError* first_failing(const LayerErrors& layers) {
  const auto found = std::find_if(layers.begin(), layers.end(),
                                  [](const LayerError& layer) { return !layer.result.ok(); });
  return found == layers.end() ? nullptr : &*found;
}

std::string to_string(const LayerError& layer) {
  if (layer.result.non_finite == 0) {
    return format_text("{} diverges: its PSNR is {:.1f} dB", layer.source, layer.result.psnr_db);
  }
  if (!layer.overflows()) return format_text("{} diverges: {}", layer.source, layer.result.problem);
  return format_text("{} overflows: it reaches {:.3g}, and fp16 ends at {}", layer.source,
                     layer.result.peak, Half::kMax);
}

}  // namespace pippin
