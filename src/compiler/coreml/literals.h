// Constants as an ML Program spells them.
#pragma once

#include <optional>
#include <string>

#include "mil/program.h"

namespace pippin::coreml {

// Refers to `tensor`, which is converted and transposed only when the package is written.
mil::Literal make_literal(Tensor tensor, DType dtype, Ints permutation = {});

// Text that is equal only for equal literals, for as long as their tensors live. No weight is read.
std::string identity_of(const mil::Literal& literal);

// The operation, without its output, that expands (data - zero) * scale when the model loads. Scale
// and zero have one shape, of the data's rank. Before iOS 18 it may vary along one axis only.
mil::Operation make_dequantization(mil::Opset opset, const mil::Literal& data,
                                   const mil::Literal& scale, const mil::Literal& zero);

}  // namespace pippin::coreml
