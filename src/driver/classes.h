// A classifier's labels, and its best classes.
#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace pippin {

std::vector<std::string> read_labels(const std::string& path);  // Errors name the file.
std::vector<std::string> own_labels(const Model& model);  // Those of a package, if it has any.

// A file that counts from 1 leaves class 0 unnamed. This drops it if the model has no score for it.
std::vector<std::string> align_labels(std::vector<std::string> labels, const Function& function);

struct RankedClass {
  int64_t index = 0;
  std::string label;
  double probability = 0;  // The score itself, or its softmax if the scores are not probabilities.
};

// The best classes in the first output that has one score for each label, for its first batch item.
std::vector<RankedClass> top_classes(const NamedTensors& outputs,
                                     const std::vector<std::string>& labels, int count);

}  // namespace pippin
