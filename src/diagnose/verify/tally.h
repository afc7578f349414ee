// Where the arithmetic of a series of runs was done.
#pragma once

#include <map>

#include "diagnose/verify/subject.h"
#include "runtime/session.h"

namespace pippin {

class Tally {
 public:
  void add(const Subject& subject, const Session& session, Tensors inputs);

  bool reached_core_ml() const { return flops_.contains(Backend::kCoreMl); }
  const std::optional<std::string>& why_missed() const { return why_missed_; }

  std::vector<Verification::Share> shares() const;

 private:
  std::map<Backend, double> flops_;
  std::optional<std::string> why_missed_;  // Of a partition that was compiled for Core ML.
};

// `is_for_the_cpu`: it was never meant for Core ML, and was held to something other than itself.
void doubt_placement(const Tally& tally, bool is_for_the_cpu, Notes& doubts);

}  // namespace pippin
