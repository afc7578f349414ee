// Detections are rows that a ranking or a threshold picked. Rows whose scores tie may come in
// either order, and one whose score ties with the cut may be there or not.
#pragma once

#include "driver/judge/judge.h"

namespace pippin {

// Where outputs that hold such rows have failed, pairs their rows and judges the pairs instead.
// Outputs with the same rows, such as boxes, scores and classes, are paired together.
void judge_rows_as_sets(const Evidence& evidence, double min_psnr, Judgements& judgements);

}  // namespace pippin
