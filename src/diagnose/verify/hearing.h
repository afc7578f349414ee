// Gathers the judgements of every call into a report.
#pragma once

#include "diagnose/verify/cases.h"

namespace pippin {

class Hearing {
 public:
  Hearing(const Function& reference, Judge judge, const Cases& cases, Verification& report);

  // Adds a line for each output: its worst call.
  void judge_case(size_t index, const std::vector<Evidence>& calls);

  // Once every case is in: doubts the outputs that were blank throughout.
  void close();

 private:
  void note_decisions(const Judgement& output, Value value);

  const Function& reference_;
  Judge judge_;
  const Cases& cases_;
  Verification& report_;
  std::vector<bool> is_blank_;  // In every call so far.
};

}  // namespace pippin
