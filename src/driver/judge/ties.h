// An index or a mask may differ from the source's wherever the source's own scores all but tie.
#pragma once

#include "driver/judge/judge.h"

namespace pippin {

// Judges an output that differs, and that is the choice of `decision`. The error of an element is
// the gap between the score that was chosen and the one that should have been.
void judge_ties(const Evidence& evidence, size_t output, Node decision, const Judge& judge,
                Judgement& result);

}  // namespace pippin
