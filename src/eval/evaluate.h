// The reference kernels: plain code that defines what each op means.
#pragma once

#include <span>

#include "ir/op.h"

namespace pippin::eval {

// Runs an op into outputs that already have the inferred types. The op's attributes are static,
// but for the symbols it binds; an output whose size depends on data is left undefined by the
// caller and assigned here. Not for inputs, If, Loop or TrimRank. Half floats are computed wider
// and rounded once.
void evaluate_into(const Op& op, std::span<const Tensor> inputs, std::span<Tensor> outputs);

// Infers the result types, allocates the results and runs the op.
Tensors evaluate(const Op& op, std::span<const Tensor> inputs);

}  // namespace pippin::eval
