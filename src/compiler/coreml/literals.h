// Constants as an ML Program spells them.
#pragma once

#include <string>

#include "mil/program.h"

namespace pippin::coreml {

// Refers to `tensor`, which is converted and transposed only when the package is written.
mil::Literal make_literal(Tensor tensor, DType dtype, Ints permutation = {});

// Text that is equal only for equal literals, for as long as their tensors live. No weight is read.
std::string identity_of(const mil::Literal& literal);

}  // namespace pippin::coreml
