// A decision turns floats into a choice: an argmax, a threshold, a rounding, a box suppression.
// Where two scores all but tie, the least rounding tips it, and all that follows differs though
// nothing is wrong. So such a model is judged in the stretches between its decisions.
#pragma once

#include "driver/trial/trial.h"

namespace pippin {

bool has_decisions(const Graph& graph);

// Gives every decision the result that it has in the source, and compares the outputs, what each
// decision was asked, and the results of the last weighted layers. Nothing if that cannot be built.
std::optional<Comparison> judge_between_decisions(const Graph& graph, const Tensors& inputs,
                                                  const CompileOptions& options,
                                                  const Simulate& simulate, double min_psnr,
                                                  int threads);

}  // namespace pippin
