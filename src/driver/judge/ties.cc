#include "driver/judge/ties.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"
#include "driver/judge/values.h"
#include "driver/trial/probes.h"
#include "driver/trial/single_run.h"
#include "driver/without_fp16.h"
#include "eval/peak.h"
#include "ir/builder.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/reduce.h"

namespace pippin {
namespace {

struct Gaps {
  std::vector<double> sizes;  // One for each element that differs: infinite if no tie could do it.
  double scale = 0;           // Of the scores.
};

// The decision's operands in the source, and for a comparison their difference after them.
Tensors scores_of(const Evidence& evidence, Node decision, int threads) {
  Graph probe = tapped(evidence.source, decision.inputs(), Outputs::kReplaced);
  if (decision.as<Binary>()) {
    Builder b(probe);
    b.output("pippin_gap",
             b.add(Binary{BinaryKind::kSub}, probe.outputs()[0].value, probe.outputs()[1].value));
  }
  return run_once(Program(model_of(without_fp16(probe))), 0, evidence.inputs, threads);
}

// The scale is that of the winners, since a loser may be a mask of any size.
Gaps gaps_of_indices(const Tensor& actual, const Tensor& expected, const Tensor& scores, int axis) {
  const int64_t options = scores.shape()[axis];
  const int64_t inner = dense_strides(scores.shape())[axis];
  const int64_t picks = expected.size() * options / scores.size();
  Gaps gaps;
  for (int64_t lane = 0; lane < scores.size() / options; ++lane) {
    const auto score = [&](double index) -> double {
      if (!(index >= 0 && index < options)) return NAN;
      return scores.at((lane / inner * options + std::llround(index)) * inner + lane % inner);
    };
    std::set<double> taken;
    for (int64_t pick = 0; pick < picks; ++pick) {
      const int64_t at = (lane / inner * picks + pick) * inner + lane % inner;
      const double best = score(expected.at(at));
      if (std::isfinite(best)) gaps.scale = std::max(gaps.scale, std::abs(best));
      if (picks > 1 && !taken.insert(actual.at(at)).second) {
        gaps.sizes.push_back(INFINITY);
      } else if (actual.at(at) != expected.at(at)) {
        const double chosen = score(actual.at(at));
        gaps.sizes.push_back(chosen == best ? 0 : std::abs(chosen - best));
      }
    }
  }
  return gaps;
}

Gaps gaps_of_mask(const Tensor& actual, const Tensor& expected, const Tensors& scores) {
  Gaps gaps{.scale = std::max(finite_peak(scores[0]), finite_peak(scores[1]))};
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double chosen = actual.at(i);
    if (chosen == expected.at(i)) continue;
    gaps.sizes.push_back(chosen == 0 || chosen == 1 ? std::abs(scores[2].at(i)) : INFINITY);
  }
  return gaps;
}

// Noise tips a choice where the gap is about its own size, so this estimates the scores' PSNR.
// Among many ties one wide gap would be lost, so none may be over four times what is allowed.
double figure_of(const Gaps& gaps) {
  double squares = 0;
  double widest = 0;
  for (const double size : gaps.sizes) {
    if (!std::isfinite(size)) return 0;
    squares += size * size;
    widest = std::max(widest, size);
  }
  return decibels(gaps.scale, std::max(std::sqrt(squares / gaps.sizes.size()), widest / 4));
}

}  // namespace

void judge_ties(const Evidence& evidence, size_t output, Node decision, const Judge& judge,
                Judgement& result) {
  const Tensor& actual = evidence.actual[output];
  const Tensor& expected = evidence.expected[output];
  if (result.max_error == 0) return;  // Its type or its shape is wrong.
  const Tensors scores = scores_of(evidence, decision, judge.threads);
  if (scores.back().size() < expected.size()) return;  // Stored outputs need not fit the graph.

  const TopK* ranking = decision.as<TopK>();
  const Gaps gaps = decision.as<Binary>()
                        ? gaps_of_mask(actual, expected, scores)
                        : gaps_of_indices(actual, expected, scores[0],
                                          ranking ? ranking->axis : decision.as<ArgReduce>()->axis);
  if (gaps.sizes.empty()) return;
  result.measure = Measure::kTies;
  result.psnr_db = figure_of(gaps);
  result.problem = result.psnr_db >= judge.min_psnr
                       ? ""
                       : format_text("{} of {} values differ, and not only where scores tie",
                                     gaps.sizes.size(), expected.size());
}

}  // namespace pippin
