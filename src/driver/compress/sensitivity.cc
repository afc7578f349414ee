#include "driver/compress/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <list>

#include "base/cancellation.h"
#include "driver/judge/lineage.h"
#include "driver/judge/stretches.h"
#include "driver/judge/values.h"
#include "driver/trial/probes.h"
#include "driver/without_fp16.h"
#include "eval/random_streams.h"
#include "ir/cost.h"
#include "runtime/cpu/executor.h"

namespace pippin {
namespace {

// An output behind a decision says little about small errors, so the last layers speak for it.
Graph with_smooth_outputs(const Graph& graph) {
  Values smooth;
  for (const NamedValue& output : graph.outputs()) {
    if (is_float(output.value.dtype()) && decisions_behind(output.value).empty())
      smooth.push_back(output.value);
  }
  if (smooth.size() < graph.outputs().size())
    std::ranges::copy(last_weighted_results(graph), std::back_inserter(smooth));
  // The graph's own outputs stay, so that every node does, and keeps its key.
  return without_fp16(tapped(graph, smooth, Outputs::kKept));
}

// The float model stays planned, so that a variant of it packs only the weights that differ.
class NoiseMeter {
 public:
  NoiseMeter(const Graph& graph, Tensors inputs, std::shared_ptr<ThreadPool> pool)
      : graph_(with_smooth_outputs(graph)),
        first_tap_(graph.outputs().size()),
        inputs_(std::move(inputs)),
        pool_(std::move(pool)),
        floats_(graph_, pool_, weights_, workspace_),
        expected_(run(floats_)) {}

  double cost() const {
    constexpr double kFlopsToPlanANode = 2e6, kFlopsToReadAWeight = 20;
    Bindings sizes;
    bind_inputs(graph_, inputs_, sizes);
    double total = 0;
    for (const Node node : graph_.nodes()) {
      const Tensor* weight = node.result_count() == 1 ? node.result().constant() : nullptr;
      total += kFlopsToPlanANode;
      total += weight ? kFlopsToReadAWeight * weight->size() : estimate_flops(node, sizes);
    }
    return total;
  }

  double measure(const compress::Plan& plan) {
    Graph variant = graph_.clone();
    compress::apply(plan, variant);
    cpu::Executor executor(variant, pool_, weights_, workspace_);
    Tensors actual;
    try {
      actual = run(executor);
    } catch (const Error&) {
      return noise_of(0);  // Such as an index that the error took out of range.
    }
    double worst = 0;
    for (size_t i = first_tap_; i < actual.size(); ++i) {
      if (actual[i].shape() != expected_[i].shape()) continue;  // A decision has tipped.
      const Judgement judgement =
          judge_values(graph_.outputs()[i], actual[i], expected_[i], -kExactPsnr);
      worst = std::max(worst, noise_of(judgement.non_finite > 0 ? 0 : judgement.psnr_db));
    }
    return worst;
  }

 private:
  Tensors run(cpu::Executor& executor) const {
    const eval::FixedNoise noise;
    Tensors outputs;
    Bindings sizes;
    executor.run(inputs_, outputs, sizes);
    return outputs;
  }

  Graph graph_;
  size_t first_tap_;
  Tensors inputs_;
  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<cpu::WeightCache> weights_ = cpu::make_weight_cache();
  std::shared_ptr<cpu::Workspace> workspace_ = std::make_shared<cpu::Workspace>();
  cpu::Executor floats_;
  Tensors expected_;
};

}  // namespace

std::vector<double> measure_sensitivity(const Trial& trial, int64_t weights, int64_t activations,
                                        const PlanFor& plan_for, const Progress& progress) {
  constexpr double kFlopsToSpend = 2e12, kFewestRuns = 16, kMostRuns = 400;
  const auto pool = std::make_shared<ThreadPool>(trial.threads());
  std::list<NoiseMeter> meters;
  double cost = 1;
  for (const Trial::Sample& sample : trial.samples()) {
    if (sample.function == std::ssize(meters))
      cost += meters.emplace_back(trial.graph_of(sample), sample.inputs, pool).cost();
  }
  const int64_t count = weights + activations;
  const int64_t together =
      ceil_div(count, std::lround(std::clamp(kFlopsToSpend / cost, kFewestRuns, kMostRuns)));

  std::vector<double> noises;
  for (int64_t first = 0; first < count; first = std::ssize(noises)) {
    throw_if_cancelled();
    const int64_t end = std::min(first + together, first < weights ? weights : count);
    const compress::Plan plan = plan_for(axis_range(first, end));
    double noise = 0;
    for (NoiseMeter& meter : meters) noise = std::max(noise, meter.measure(plan));
    noises.resize(end, noise / (end - first));
    progress("measuring layers", end, count);
  }
  return noises;
}

double noise_of(double psnr_db) { return psnr_db >= kExactPsnr ? 0 : std::pow(10, -psnr_db / 10); }

double psnr_of(double noise) { return decibels(1, std::sqrt(noise)); }

}  // namespace pippin
