#include "driver/trial/decisions.h"

#include "compiler/coreml/precision/rules.h"
#include "driver/trial/probes.h"
#include "driver/trial/single_run.h"
#include "driver/without_fp16.h"
#include "eval/fold.h"
#include "ir/ops/core.h"

namespace pippin {
namespace {

using coreml::precision::float_data;
using coreml::precision::is_weighted;
using coreml::precision::ValueSet;

// The results that jump as the node's float operands change.
Values choices_of(Node node) {
  using enum UnaryKind;
  if (float_data(node).empty() || !node.op().regions().empty()) return {};
  if (coreml::is_kind<Unary>(node, {kFloor, kCeil, kRound, kTrunc, kSign})) return node.results();
  Values choices = node.results();
  std::erase_if(choices, [](Value result) { return is_float(result.dtype()); });
  return choices;
}

// They are compared too, in case all that follows them gives zeros.
Values last_weighted_results(const Graph& graph) {
  Values results;
  ValueSet feeds_a_layer(graph);
  for (size_t id = graph.nodes().size(); id-- > 0;) {
    const Node node = graph.nodes()[id];
    const bool is_followed = feeds_a_layer.has_any(node.results());
    if (is_weighted(node) || is_followed) feeds_a_layer.add(node.inputs());
    if (is_weighted(node) && !is_followed) results.push_back(node.result());
  }
  return results;
}

// The graph with each choice as a new input, after its own. Their order is that of the nodes.
Graph with_choices_given(const Graph& graph) {
  Graph copy;
  Values twins(graph.value_count());
  for (const auto& [name, input] : graph.inputs()) {
    const Node node = input.producer();
    twins[input.id()] = copy.append(node.op(), {}, node.source_ref()).result();
  }
  for (const Node node : graph.nodes()) {
    if (node.as<Input>()) continue;
    const Values choices = choices_of(node);
    if (std::ssize(choices) < std::max(node.result_count(), 1)) {
      Values operands;
      for (const Value input : node.inputs()) operands.push_back(twins[input.id()]);
      const Node twin = copy.append(node.op(), std::move(operands), node.source_ref());
      for (const Value result : node.results()) twins[result.id()] = twin.result(result.index());
    }
    for (const Value choice : choices) {
      const Input given{format_text("pippin_choice_{}", choice.id()), choice.dtype(),
                        choice.shape()};
      twins[choice.id()] = copy.append(given, {}, node.source_ref()).result();
    }
  }
  for (const auto& [name, output] : graph.outputs()) copy.add_output(name, twins[output.id()]);
  return copy;
}

Comparison compare_stretches(const Graph& graph, Tensors inputs, const CompileOptions& options,
                             const Simulate& simulate, double min_psnr, int threads) {
  Values asked = last_weighted_results(graph);
  Values choices;
  for (const Node node : graph.nodes()) {
    const Values own = choices_of(node);
    if (own.empty()) continue;
    choices.insert(choices.end(), own.begin(), own.end());
    std::ranges::copy(float_data(node), std::back_inserter(asked));
  }
  const auto run_source = [&](const Graph& source) {
    return run_once(Program(model_of(without_fp16(source))), 0, inputs, threads);
  };
  const Tensors chosen = run_source(tapped(graph, choices, Outputs::kReplaced));
  for (size_t i = 0; i < chosen.size(); ++i) inputs.push_back(chosen[i].cast(choices[i].dtype()));

  // Each choice is asked for too, so that none is dropped as dead before it has become an input.
  Values kept = asked;
  kept.insert(kept.end(), choices.begin(), choices.end());
  Graph cut = with_choices_given(tapped(graph, kept, Outputs::kKept));
  std::vector<NamedValue> outputs = cut.outputs();
  outputs.resize(outputs.size() - choices.size());
  cut.set_outputs(outputs);
  Bindings sizes;
  bind_inputs(cut, inputs, sizes);
  Graph sized = eval::specialize(cut, sizes);

  for (size_t i = 0; i < asked.size(); ++i)
    outputs[graph.outputs().size() + i].name = asked[i].producer().source().name;
  const Tensors expected = run_source(sized);
  const Program subject = simulate(model_of(std::move(sized)), for_copies_of(graph, options));
  return worst_output(outputs, run_once(subject, 0, inputs, threads), expected, min_psnr);
}

}  // namespace

bool has_decisions(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](Node node) { return !choices_of(node).empty(); });
}

std::optional<Comparison> judge_between_decisions(const Graph& graph, const Tensors& inputs,
                                                  const CompileOptions& options,
                                                  const Simulate& simulate, double min_psnr,
                                                  int threads) {
  try {
    return compare_stretches(at_sizes_of(graph, inputs), inputs, options, simulate, min_psnr,
                             threads);
  } catch (const Error&) {
    return std::nullopt;  // Such as a value inside that no package can have at its edge.
  }
}

}  // namespace pippin
