#include "analysis/layer_errors.h"

#include <algorithm>
#include <map>

#include "analysis/simulator.h"
#include "analysis/without_fp16.h"
#include "compiler/compile.h"
#include "compiler/passes/optimize.h"
#include "eval/fold.h"
#include "eval/random_streams.h"
#include "ir/cost.h"

namespace pippin {
namespace {

// Values are read out in batches of about this many elements, which bounds the memory used.
constexpr double kBatchElements = 64e6;
constexpr int kMaxOutputRank = 5;  // Core ML's.

// A value to read out, and the layer that makes it.
struct Tap {
  Value value;
  int layer;
};

bool can_tap(Value value) {
  return is_float(value.dtype()) && value.rank() <= kMaxOutputRank &&
         value.shape().element_count() != 0;
}

std::vector<Tap> find_layers(const Graph& graph, LayerErrors& layers) {
  std::vector<Tap> taps;
  std::map<std::string_view, int> layer_named;
  std::vector<int> layer_of(graph.nodes().size(), -1);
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
      if (can_tap(result)) taps.push_back({result, index});
    }
  }
  return taps;
}

// The graph with the taps, in f32, as its only outputs.
Graph tapped(const Graph& graph, std::span<const Tap> taps) {
  Graph copy = graph.clone();
  copy.set_outputs({});
  Builder b(copy);
  for (const Tap& tap : taps) {
    const Node node = copy.nodes()[tap.value.producer().id()];
    b.set_source(node.source_ref());
    b.output(fmt::format("pippin_tap_{}", copy.outputs().size()),
             b.cast(node.result(tap.value.index()), DType::kF32));
  }
  copy.remove_dead_nodes();
  return copy;
}

std::set<std::string> layers_among(const std::set<std::string>& names, const Graph& graph) {
  std::set<std::string> present;
  for (const Node node : graph.nodes()) {
    const std::string& name = node.source().name;
    if (!node.inputs().empty() && names.contains(name)) present.insert(name);
  }
  return present;
}

Model model_of(Graph graph) {
  Model model;
  model.functions.push_back({.graph = std::move(graph)});
  return model;
}

}  // namespace

bool LayerError::overflows() const { return result.peak > Half::kMax; }

LayerErrors measure_layers(const LoadedModel& model, const Function& function, Tensors inputs,
                           const CompileOptions& options, double min_psnr, int threads) {
  inputs.insert(inputs.end(), function.initial_state.begin(), function.initial_state.end());
  Bindings sizes;
  bind_inputs(function.graph, inputs, sizes);
  Graph graph = eval::specialize(function.graph, sizes);
  if (!model.package) optimize(graph);

  // Each batch is a different graph, which the names in these may not fit.
  CompileOptions whole = options;
  whole.shapes.clear();
  whole.cpu_ops.clear();
  whole.cpu_nodes.clear();
  whole.require_full = false;
  whole.keep_small_partitions = true;
  const eval::FixedNoise noise;
  const auto run = [&](Program program) {
    return Tensors(Session(std::move(program), simulated_session("", threads)).run(inputs));
  };

  LayerErrors layers;
  const std::vector<Tap> taps = find_layers(graph, layers);
  for (auto first = taps.begin(), last = first; first != taps.end(); first = last) {
    for (double elements = 0; last != taps.end() && elements < kBatchElements; ++last) {
      elements += estimate_elements(last->value.shape());
    }
    Model batch = model_of(tapped(graph, {first, last}));
    const Tensors expected = run(Program(model_of(without_fp16(batch.functions[0].graph))));
    whole.fp32_layers = layers_among(options.fp32_layers, batch.functions[0].graph);
    const Tensors actual = run(model.package ? Program(std::move(batch))
                                             : compile_program(std::move(batch), whole).program);
    for (size_t i = 0; i < actual.size(); ++i) {
      LayerError& layer = layers[first[i].layer];
      if (layer.result.non_finite > 0) continue;
      layer.result = compare(layer.source.name, actual[i], expected[i], min_psnr);
    }
  }
  return layers;
}

const LayerError* first_failing(const LayerErrors& layers) {
  const auto found = std::find_if(layers.begin(), layers.end(),
                                  [](const LayerError& layer) { return !layer.result.ok(); });
  return found == layers.end() ? nullptr : &*found;
}

std::string to_string(const LayerError& layer) {
  if (layer.result.non_finite == 0) {
    return fmt::format("{} diverges: its PSNR is {:.1f} dB", layer.source, layer.result.psnr_db);
  }
  if (!layer.overflows()) return fmt::format("{} diverges: {}", layer.source, layer.result.problem);
  return fmt::format("{} overflows: it reaches {:.3g}, and fp16 ends at {}", layer.source,
                     layer.result.peak, Half::kMax);
}

}  // namespace pippin
