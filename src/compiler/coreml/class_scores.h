// Whether a model's scores are probabilities already, and otherwise what makes them so.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace pippin::coreml {

struct ClassScores {
  enum class Kind : uint8_t {
    kLogits,         // Need a softmax.
    kProbabilities,  // Up to `scale`: 1, or 100 for percentages of sigmoids.
    kLogarithms,     // Of probabilities.
    kShares,         // Sums or multiples of softmaxes, which need dividing by their total.
  };

  Kind kind = Kind::kLogits;
  double scale = 1;
};

// For each output of the graph.
std::vector<ClassScores> describe_scores(const Graph& graph);

}  // namespace pippin::coreml
