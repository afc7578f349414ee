#include "driver/judge/judge.h"

#include <algorithm>

#include "driver/judge/lineage.h"
#include "driver/judge/rows.h"
#include "driver/judge/stretches.h"
#include "driver/judge/ties.h"
#include "driver/judge/values.h"

namespace pippin {
namespace {

// No tie explains a NaN, and none can matter unless a decision leads to the output.
bool may_have_tipped(const Judgement& judgement, Value output) {
  return !judgement.ok() && judgement.non_finite == 0 && !decisions_behind(output).empty();
}

}  // namespace

EnumNames enum_names(Measure) {
  static constexpr std::string_view kNames[] = {"values", "channels", "levels",   "waveform",
                                                "ties",   "rows",     "stretches"};
  return kNames;
}

Judgements Judge::judge(const Evidence& evidence) const {
  const std::vector<NamedValue>& outputs = evidence.source.outputs();
  Judgements judgements;
  for (size_t i = 0; i < evidence.expected.size(); ++i) {
    judgements.push_back(
        judge_values(outputs[i], evidence.actual.at(i), evidence.expected[i], min_psnr));
  }
  judge_rows_as_sets(evidence, min_psnr, judgements);

  std::vector<size_t> in_doubt;
  for (size_t i = 0; i < judgements.size(); ++i) {
    if (!may_have_tipped(judgements[i], outputs[i].value)) continue;
    if (const Node decision = decision_giving(outputs[i].value)) {
      judge_ties(evidence, i, decision, *this, judgements[i]);
      if (decisions_behind(outputs[i].value).size() == 1 || judgements[i].ok()) continue;
    }
    in_doubt.push_back(i);
  }

  // Behind blank outputs, the last layers may still show a fault.
  const bool are_blank = std::ranges::all_of(
      judgements, [](const Judgement& output) { return output.ok() && output.is_blank; });
  for (size_t i = 0; are_blank && i < judgements.size(); ++i) in_doubt.push_back(i);
  if (in_doubt.empty() || !simulate) return judgements;
  if (const std::optional<Judgements> stretches = judge_in_stretches(evidence, *this)) {
    for (const size_t i : in_doubt) {
      const bool is_blank = judgements[i].is_blank;
      judgements[i] = (*stretches)[i];
      judgements[i].is_blank = is_blank;
    }
  }
  return judgements;
}

Judgement worst_of(const Judgements& judgements) {
  Judgement worst{{.psnr_db = kExactPsnr}};
  for (const Judgement& judgement : judgements) {
    if (!judgement.ok()) return judgement;
    if (judgement.psnr_db <= worst.psnr_db) worst = judgement;
  }
  return worst;
}

}  // namespace pippin
