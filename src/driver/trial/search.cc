#include "driver/trial/search.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"
#include "driver/trial/layer_errors.h"
#include "ir/cost.h"

namespace pippin {
namespace {

using Names = std::vector<std::string>;

// A set that only just passes on the sample would fail on the next input.
constexpr double kMarginDb = 6;

// An attempt compiles and runs the model. Finding k layers among n takes about 2k log2(n / k).
// Unless the user asked for the search, a large model gets fewer, and so keeps more in fp32.
int attempts_allowed(const Trial& trial, PrecisionMode mode) {
  constexpr double kFewest = 12, kMost = 200;
  constexpr double kFlopsToSpend = 4e11, kFlopsToPackAWeight = 100, kFlopsToCompileANode = 2e6;
  if (mode == PrecisionMode::kMixed) return kMost;
  double cost = 1;
  for (const Trial::Sample& sample : trial.samples()) {
    for (const Node node : trial.graph_of(sample).nodes()) {
      const Tensor* weight = node.result_count() == 1 ? node.result().constant() : nullptr;
      cost += kFlopsToCompileANode;
      cost += weight ? kFlopsToPackAWeight * weight->size() : estimate_flops(node);
    }
  }
  return static_cast<int>(std::clamp(kFlopsToSpend / cost, kFewest, kMost));
}

struct Attempts {
  const Trial& trial;
  const Model& source;
  const Simulate& simulate;
  const CompileOptions& options;
  double min_psnr = 0;
  int left = 0;
  Comparison last_pass;

  // The worst of the outputs, with these layers in fp32 too.
  Comparison run(const Names& layers) {
    --left;
    CompileOptions with = options;
    with.fp32_layers.insert(layers.begin(), layers.end());
    Comparison worst = trial.judge(simulate(source.clone(), with), with, simulate, min_psnr);
    if (worst.ok()) last_pass = worst;
    return worst;
  }
};

// A value beyond fp16 needs fp32 where it is made and where it is read.
std::set<std::string> around_overflows(const LayerErrors& layers) {
  std::set<std::string> names;
  for (const LayerError& layer : layers) {
    const bool reads_one = std::any_of(layer.feeders.begin(), layer.feeders.end(),
                                       [&](int feeder) { return layers[feeder].overflows(); });
    if (layer.overflows() || reads_one) names.insert(layer.source.name);
  }
  return names;
}

// From the least likely to need fp32 to the most. A layer is suspect for the decibels lost in it,
// and for half of those lost in a reader, which may only be magnifying its rounding.
Names by_suspicion(const LayerErrors& layers, const std::set<std::string>& certain) {
  constexpr double kFreshlyRounded = 80;  // About the PSNR of a tensor rounded to fp16.
  std::vector<double> suspicion(layers.size());
  for (size_t i = layers.size(); i-- > 0;) {
    double before = kFreshlyRounded;
    for (const int feeder : layers[i].feeders) {
      before = std::min(before, layers[feeder].result.psnr_db);
    }
    suspicion[i] = std::max(suspicion[i], before - layers[i].result.psnr_db);
    for (const int feeder : layers[i].feeders) {
      suspicion[feeder] = std::max(suspicion[feeder], suspicion[i] / 2);
    }
    if (certain.contains(layers[i].source.name)) suspicion[i] = INFINITY;
  }
  Ints order = axis_range(0, std::ssize(layers));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(suspicion[a], layers[b].flops) < std::pair(suspicion[b], layers[a].flops);
  });
  Names names;
  for (const int64_t index : order) names.push_back(layers[index].source.name);
  return names;
}

// Takes out of `kept`, which passes, as much of kept[first, first + count) as leaves it passing.
// Returns how many stay.
size_t prune(Attempts& attempts, Names& kept, size_t first, size_t count, bool needs_some) {
  if (count == 0 || attempts.left <= 0) return count;
  if (!needs_some) {
    Names fewer = kept;
    fewer.erase(fewer.begin() + first, fewer.begin() + first + count);
    if (attempts.run(fewer).ok()) {
      kept = std::move(fewer);
      return 0;
    }
  }
  if (count == 1) return 1;
  const size_t left = prune(attempts, kept, first, count / 2, false);
  return left + prune(attempts, kept, first + left, count - count / 2, left == 0);
}

// Every layer of the source, those most likely to need fp32 last.
Names rank_layers(const Trial& trial, const Model& source, const CompileOptions& options,
                  double min_psnr) {
  // An overflow spoils all that follows it, so the other layers are measured with it mended.
  const Trial::Sample& sample = trial.samples().front();
  const auto measure = [&](const CompileOptions& with) {
    return measure_layers(trial.graph_of(sample), sample.inputs, &with, min_psnr, trial.threads());
  };
  LayerErrors layers = measure(options);
  const std::set<std::string> overflowing = around_overflows(layers);
  if (!overflowing.empty()) {
    CompileOptions mended = options;
    mended.fp32_layers.insert(overflowing.begin(), overflowing.end());
    layers = measure(mended);
  }
  const Names measured = by_suspicion(layers, overflowing);

  // Layers that fold away at this sample's sizes may remain at the sizes compiled for.
  Names ranked;
  std::set<std::string> seen(measured.begin(), measured.end());
  for (const Function& function : source.functions) {
    for (const Node node : function.graph.nodes()) {
      if (!node.inputs().empty() && seen.insert(node.source().name).second)
        ranked.push_back(node.source().name);
    }
  }
  ranked.insert(ranked.end(), measured.begin(), measured.end());
  std::erase_if(ranked,
                [&](const std::string& name) { return options.fp32_layers.contains(name); });
  return ranked;
}

}  // namespace

Comparison search_layers(const Trial& trial, const Model& source, const Simulate& simulate,
                         double min_psnr, CompileOptions& options) {
  Attempts attempts{.trial = trial,
                    .source = source,
                    .simulate = simulate,
                    .options = options,
                    .min_psnr = min_psnr,
                    .left = attempts_allowed(trial, options.precision)};
  Names kept = rank_layers(trial, source, options, min_psnr);
  const Comparison best = attempts.run(kept);
  if (!best.ok()) {
    refuse(
        "trial-failed",
        format_text("on {}, output {} differs from the source's even with every layer in fp32: {}",
                    trial.origin(), quote(best.name), best.problem),
        "give real inputs with ⟦example_inputs⟧, or lower ⟦min_psnr⟧");
  }
  if (options.precision == PrecisionMode::kAuto)
    attempts.min_psnr = std::min(min_psnr + kMarginDb, best.psnr_db);
  prune(attempts, kept, 0, kept.size(), true);
  options.fp32_layers.insert(kept.begin(), kept.end());
  return attempts.last_pass;
}

std::string describe_added_layers(const Model& source, const CompileOptions& before,
                                  const CompileOptions& after) {
  constexpr size_t kMostLayersNamed = 12;
  std::vector<Source> layers;
  std::set<std::string> listed = before.fp32_layers;
  for (const Function& function : source.functions) {
    for (const Node node : function.graph.nodes()) {
      const std::string& name = node.source().name;
      if (!node.inputs().empty() && after.fp32_layers.contains(name) && listed.insert(name).second)
        layers.push_back(node.source());
    }
  }
  const size_t count = layers.size();
  if (after.precision != PrecisionMode::kMixed) layers.resize(std::min(count, kMostLayersNamed));
  return format_text(
      "the trial run keeps {} in fp32:\n  {}{}", count_of(count, "layer"), join(layers, "\n  "),
      count > layers.size() ? format_text("\n  and {} more", count - layers.size()) : "");
}

}  // namespace pippin
