#include "driver/trial/trial.h"

#include <algorithm>
#include <chrono>

#include "base/cancellation.h"
#include "base/require.h"
#include "driver/trial/headroom.h"
#include "driver/trial/probes.h"
#include "driver/trial/samples.h"
#include "driver/trial/single_run.h"
#include "driver/without_fp16.h"
#include "eval/peak.h"
#include "ir/cost.h"

namespace pippin {
namespace {

struct TooLong : std::exception {};

// A model may describe far more work than its file's size suggests.
void require_affordable(const Graph& graph, const Tensors& inputs) {
  constexpr double kMostFlops = 2e13, kMostElements = 1 << 30;
  Bindings sizes;
  bind_inputs(graph, inputs, sizes);
  double flops = 0;
  for (const Node node : graph.nodes()) {
    flops += estimate_flops(node, sizes);
    for (const Value result : node.results()) {
      require(result.constant() || estimate_elements(result.shape(), sizes) <= kMostElements,
              "{} gives over 2^30 values", node);
    }
  }
  require(flops <= kMostFlops, "one run is over 2e13 operations");
}

// How long a loop runs shows only as it does.
Tensors run_with_patience(const Program& program, const Tensors& inputs, int threads) {
  constexpr std::chrono::seconds kPatience(10);
  const auto& nodes = program.model().functions[0].graph.nodes();
  if (std::ranges::all_of(nodes, [](Node node) { return node.op().regions().empty(); }))
    return run_once(program, 0, inputs, threads);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  const auto is_late = [&] { return std::chrono::steady_clock::now() > deadline; };
  try {
    const CancelScope patience(is_late);
    return run_once(program, 0, inputs, threads);
  } catch (const Cancelled&) {
    if (!is_late()) throw;
    throw TooLong();
  }
}

}  // namespace

Trial::Trial(const LoadedModel& loaded, std::shared_ptr<const Model> optimized,
             const CompileRequest& request)
    : optimized_(std::move(optimized)), threads_(request.threads) {
  for (int function = 0; function < std::ssize(optimized_->functions); ++function) {
    if (take_samples(loaded, function, request)) continue;
    samples_.clear();
    return;
  }
}

bool Trial::take_samples(const LoadedModel& loaded, int index, const CompileRequest& request) {
  const Function& function = optimized_->functions[index];
  const Graph& graph = function.graph;
  const Program reference(
      model_of(without_fp16(tapped(graph, normalised_values(graph), Outputs::kKept))));
  const auto run = [&](Tensors inputs) {
    inputs.insert(inputs.end(), function.initial_state.begin(), function.initial_state.end());
    require_affordable(graph, inputs);
    Sample sample{.function = index, .expected = run_with_patience(reference, inputs, threads_)};
    sample.inputs = std::move(inputs);
    for (; sample.expected.size() > graph.outputs().size(); sample.expected.pop_back())
      sample.norm_peak = std::max<double>(sample.norm_peak, finite_peak(sample.expected.back()));
    return sample;
  };

  const size_t earlier = samples_.size();
  bool is_endless = false;
  return offer_inputs(loaded, index, request, [&](const InputSet& set) {
    if (is_endless) return false;
    try {
      for (const Tensors& inputs : set.inputs) samples_.push_back(run(inputs));
      if (index == 0) origin_ = set.origin;
      return true;
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      obstacle_ = format_text("the source cannot be run on {}: {}", set.origin,
                              cause.substr(0, cause.find('\n')));
    } catch (const TooLong&) {
      obstacle_ = format_text("its loops run for over ten seconds on {}", set.origin);
      is_endless = true;
    } catch (const std::bad_alloc&) {
      obstacle_ = "there is not enough memory to run the source";
    }
    samples_.resize(earlier);
    return false;
  });
}

const Graph& Trial::graph_of(const Sample& sample) const {
  return optimized_->functions[sample.function].graph;
}

Comparison Trial::judge(const Program& subject, const CompileOptions& options,
                        const Simulate& simulate, double min_psnr) const {
  const Judge judge{min_psnr, threads_, simulate, options};
  Judgements worst;
  for (const Sample& sample : samples_) {
    Evidence evidence{graph_of(sample), sample.inputs, sample.expected};
    try {
      evidence.actual = run_once(subject, sample.function, sample.inputs, threads_);
    } catch (const Error& error) {
      // Such as an index that an overflow took out of range.
      const std::vector<NamedValue>& outputs = evidence.source.outputs();
      return {.name = outputs.empty() ? "" : outputs[0].name, .problem = error.what()};
    }
    worst.push_back(worst_of(judge.judge(evidence)));
    if (!worst.back().ok()) break;
  }
  return worst_of(worst);
}

}  // namespace pippin
