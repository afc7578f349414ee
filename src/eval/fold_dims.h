#pragma once

#include <optional>

#include "ir/builder.h"

namespace pippin::eval {

// Computes an op on small integer tensors whose elements are known as Dims, if it can be.
std::optional<Value> fold_dims(const Op& op, const Values& inputs, const TensorType& result,
                               Builder& b);

}  // namespace pippin::eval
