// The codes of quantized weights, from the forms in which source formats keep them.
#pragma once

#include "base/tensor.h"

namespace pippin::eval {

// The u8 fields of 2 or 4 bits along the last axis of `bytes`, lowest first. Nothing is copied.
Tensor fields_of(const Tensor& bytes, int bits);

// The same for 4 bits where the high half of each byte comes first, which takes a copy.
Tensor nibbles_from_high(const Tensor& bytes);

// i8 or u8 codes stored in `bits`, or as they were if one does not fit.
Tensor packed_if_possible(const Tensor& codes, int bits);

}  // namespace pippin::eval
