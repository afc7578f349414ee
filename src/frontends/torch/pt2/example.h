#pragma once

#include "base/bytes.h"
#include "base/tensor.h"

namespace pippin::torch {

// The tensors among the inputs that a .pt2 archive was exported with, in order. None if it has no
// such record, or one that cannot be followed: the model is whole without it.
Tensors read_example(const Bytes& archive);

}  // namespace pippin::torch
