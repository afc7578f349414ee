// Showing what a run gave.
#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace pippin {

class Session;
struct Function;

struct RankedClass {
  int64_t index = 0;
  std::string label;
  double probability = 0;  // The score itself, or its softmax if the scores are not probabilities.
};

// A file that counts from 1 leaves class 0 unnamed. This drops it if the model has no score for it.
std::vector<std::string> align_labels(std::vector<std::string> labels, const Function& function);

// The best classes in the first output that has one score for each label, for its first batch item.
std::vector<RankedClass> top_classes(const NamedTensors& outputs,
                                     const std::vector<std::string>& labels, int count);

std::string describe_classes(const std::vector<RankedClass>& classes);
std::string describe_outputs(const NamedTensors& outputs);
std::string results_json(const NamedTensors& outputs, const std::vector<RankedClass>& classes);

// Each distinct reason why a partition did not run where it was compiled for.
std::vector<std::string> describe_fallbacks(const Session& session);

}  // namespace pippin
