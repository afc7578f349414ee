// What follows a decision that tipped cannot be compared with anything. So such a model is compiled
// again without its decisions, and judged in the stretches between them.
#pragma once

#include <optional>

#include "driver/judge/judge.h"

namespace pippin {

// The results of the weighted layers that no other follows.
Values last_weighted_results(const Graph& graph);

// Gives every decision the result that it has in the source. Each output then gets the worst of its
// own figure, those of the scores that the decisions were asked about, and those of the last
// weighted layers. Nothing if that cannot be built.
std::optional<Judgements> judge_in_stretches(const Evidence& evidence, const Judge& judge);

}  // namespace pippin
