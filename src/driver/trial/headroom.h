// A norm hides the size of its input from all that follows, so training lets that grow: the
// residual streams of T5 and Llama pass 10,000. One that fits fp16 on a sample may not on the next
// input.
#pragma once

#include "driver/trial/trial.h"

namespace pippin {

Values normalised_values(const Graph& graph);

// If a norm was given anything near the limit of fp16 in the trial, adds to `options.fp32_layers`
// all that make or read such values, and the residual streams whole. Returns whether it added any.
bool keep_headroom(const Trial& trial, CompileOptions& options);

}  // namespace pippin
