#include "analysis/mixed_precision.h"

#include <algorithm>
#include <cmath>

#include "analysis/inputs.h"
#include "analysis/layer_errors.h"
#include "analysis/simulator.h"
#include "base/require.h"
#include "compiler/compile.h"
#include "eval/random_streams.h"

namespace pippin {
namespace {

// A trial compiles and runs the model. Finding k layers among n takes about 2k log2(n / k).
constexpr int kMaxTrials = 200;

using Names = std::vector<std::string>;

class Trials {
 public:
  Trials(const LoadedModel& model, const Function& function, const std::vector<Tensors>& samples,
         const CompileOptions& options, double min_psnr, int threads)
      : model_(model),
        samples_(samples),
        options_(options),
        min_psnr_(min_psnr),
        session_(simulated_session(function.name, threads)) {
    session_.strict = true;  // A sample that ran on the CPU would prove nothing.
    Session reference(runnable(model), session_);
    for (const Tensors& inputs : samples) {
      reference.reset_state();
      expected_.push_back(reference.run(inputs));
    }
  }

  // The worst of the outputs, with these layers in fp32 too.
  Comparison run(const Names& layers) {
    ++count_;
    Comparison worst{.psnr_db = kExactPsnr};
    CompileOptions options = options_;
    options.fp32_layers.insert(layers.begin(), layers.end());
    std::optional<Session> session;
    for (size_t i = 0; i < samples_.size() && worst.ok(); ++i) {
      if (options_.shapes.empty()) {
        options.shapes = shapes_of(model_.function(session_.function), samples_[i]);
      }
      if (!session || !options.shapes.empty()) {
        session.emplace(compile_program(model_.model().clone(), options).program, session_);
      }
      session->reset_state();
      const Tensors& actual = session->run(samples_[i]);
      for (size_t k = 0; k < actual.size() && worst.ok(); ++k) {
        const Comparison output =
            compare(session->function().outputs()[k].name, actual[k], expected_[i][k], min_psnr_);
        if (!output.ok() || output.psnr_db < worst.psnr_db) worst = output;
      }
    }
    return worst;
  }

  bool exhausted() const { return count_ >= kMaxTrials; }

 private:
  const eval::FixedNoise noise_;
  const LoadedModel& model_;
  const std::vector<Tensors>& samples_;
  CompileOptions options_;
  double min_psnr_;
  SessionOptions session_;
  std::vector<Tensors> expected_;
  int count_ = 0;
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
size_t prune(Trials& trials, Names& kept, size_t first, size_t count, bool needs_some) {
  if (count == 0 || trials.exhausted()) return count;
  if (!needs_some) {
    Names fewer = kept;
    fewer.erase(fewer.begin() + first, fewer.begin() + first + count);
    if (trials.run(fewer).ok()) {
      kept = std::move(fewer);
      return 0;
    }
  }
  if (count == 1) return 1;
  const size_t left = prune(trials, kept, first, count / 2, false);
  return left + prune(trials, kept, first + left, count - count / 2, left == 0);
}

}  // namespace

MixedPrecision mix_precision(const LoadedModel& model, const Function& function,
                             const std::vector<Tensors>& samples, CompileOptions& options,
                             double min_psnr, int threads) {
  require(model.is_source(),
          "mixed precision is chosen when a source model is compiled\n"
          "  help: name the .onnx, .pt2 or .pte file that this came from");
  require(!samples.empty(), "mixed precision needs sample inputs\n  help: pass real ones with -i");
  options.precision = Precision::kFp16;
  Trials trials(model, function, samples, options, min_psnr, threads);
  if (const Comparison plain = trials.run({}); plain.ok()) return {.psnr_db = plain.psnr_db};

  // An overflow spoils all that follows it, so the other layers are measured with it mended.
  const auto measure = [&](const CompileOptions& with) {
    return measure_layers(model, function, samples[0], with, min_psnr, threads);
  };
  LayerErrors layers = measure(options);
  const std::set<std::string> overflowing = around_overflows(layers);
  if (!overflowing.empty()) {
    CompileOptions mended = options;
    mended.fp32_layers.insert(overflowing.begin(), overflowing.end());
    layers = measure(mended);
  }

  // Layers that fold away at this sample's sizes may remain at the sizes compiled for.
  Names kept;
  for (const Node node : function.graph.nodes()) {
    if (!node.inputs().empty()) kept.push_back(node.source().name);
  }
  const Names ranked = by_suspicion(layers, overflowing);
  const std::set<std::string> measured(ranked.begin(), ranked.end());
  std::erase_if(kept, [&](const std::string& name) { return measured.contains(name); });
  kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
  kept.insert(kept.end(), ranked.begin(), ranked.end());

  const Comparison best = trials.run(kept);
  require(best.ok(), "output {} fails even with every layer in fp32: {}\n  help: lower --min-psnr",
          quote(best.name), best.problem);
  prune(trials, kept, 0, kept.size(), true);

  MixedPrecision mixed{.psnr_db = trials.run(kept).psnr_db};
  options.fp32_layers.insert(kept.begin(), kept.end());
  std::set<std::string> unlisted = options.fp32_layers;
  for (const Node node : function.graph.nodes()) {
    if (!node.inputs().empty() && unlisted.erase(node.source().name)) {
      mixed.fp32_layers.push_back(node.source());
    }
  }
  double total = 0;
  for (const LayerError& layer : layers) {
    total += layer.flops;
    if (options.fp32_layers.contains(layer.source.name)) mixed.fp32_share += layer.flops;
  }
  mixed.fp32_share /= std::max(total, 1.0);
  return mixed;
}

std::string to_string(const MixedPrecision& mixed) {
  if (mixed.fp32_layers.empty()) {
    return fmt::format("fp16 reaches {:.1f} dB (simulated) with no more layers in fp32",
                       mixed.psnr_db);
  }
  return fmt::format(
      "to reach {:.1f} dB (simulated), fp32 is kept in {} ({:.1f}% of the arithmetic):\n  {}",
      mixed.psnr_db, count_of(std::ssize(mixed.fp32_layers), "layer"), 100 * mixed.fp32_share,
      join(mixed.fp32_layers, "\n  "));
}

}  // namespace pippin
