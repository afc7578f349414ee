#include "diagnose/verify/hearing.h"

#include <algorithm>

#include "base/require.h"
#include "driver/judge/lineage.h"

namespace pippin {
namespace {

// A blank output that precision cannot touch, such as a mask that is handed back, casts no doubt
// on the others.
void doubt_blank_outputs(const Function& function, const std::vector<bool>& is_blank,
                         Cases::Origin origin, Notes& doubts) {
  const bool are_all_blank = std::ranges::count(is_blank, false) == 0;
  std::vector<std::string> names;
  for (size_t i = 0; i < is_blank.size(); ++i) {
    const auto& [name, value] = function.outputs()[i];
    if (is_blank[i] && (are_all_blank || depends_on_floats(value))) names.push_back(quote(name));
  }
  if (names.empty()) return;
  const bool is_seeded = origin == Cases::Origin::kSeeded;
  doubts.push_back(make_note(
      "constant-output",
      format_text("on {} inputs, {} {} {} empty or constant, as a wrong model's could be",
                  is_seeded ? "random" : "these", names.size() == 1 ? "output" : "outputs",
                  join(names), names.size() == 1 ? "is" : "are"),
      format_text("pass {} with ⟦inputs⟧, in which the model has something to find",
                  is_seeded ? "real ones" : "others")));
}

}  // namespace

Hearing::Hearing(const Function& reference, Judge judge, const Cases& cases, Verification& report)
    : reference_(reference),
      judge_(std::move(judge)),
      cases_(cases),
      report_(report),
      is_blank_(reference.outputs().size(), true) {}

void Hearing::judge_case(size_t index, const std::vector<Evidence>& calls) {
  std::vector<Judgements> by_output(is_blank_.size());
  for (size_t call = 0; call < calls.size(); ++call) {
    require(calls[call].expected.size() == by_output.size(), "bundled case {} has {}, not {}",
            index + 1, count_of(std::ssize(calls[call].expected), "output"), by_output.size());
    std::vector<std::string> which;
    if (cases_.all.size() > 1) which.push_back(format_text("case {}", index + 1));
    if (calls.size() > 1) which.push_back(format_text("call {}", call + 1));
    for (size_t i = 0; Judgement& output : judge_.judge(calls[call])) {
      if (!which.empty()) output.name += format_text(" ({})", join(which));
      if (!output.is_blank) is_blank_[i] = false;
      if (!output.ok()) note_decisions(output, reference_.outputs()[i].value);
      by_output[i++].push_back(std::move(output));
    }
  }
  for (const Judgements& judgements : by_output) report_.outputs.push_back(worst_of(judgements));
}

void Hearing::close() { doubt_blank_outputs(reference_, is_blank_, cases_.origin, report_.doubts); }

void Hearing::note_decisions(const Judgement& output, Value value) {
  if (judge_.simulate || output.measure != Measure::kValues || output.non_finite > 0) return;
  const std::vector<Node> decisions = decisions_behind(value);
  if (decisions.empty()) return;
  report_.notes.push_back(
      make_note("follows-a-decision",
                format_text("an output that differs follows {}, which a tie can tip", decisions[0]),
                "verify the source model itself, which can tell a tie there from a fault"));
}

}  // namespace pippin
