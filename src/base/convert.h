#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace pippin {

// Converts `count` elements; neither pointer need be aligned. Floats become integers by
// truncation, saturating, with NaN as 0. Integers wrap. Anything but zero is true.
// f32 to and from f16 uses SIMD.
void convert_elements(const void* source, DType from, void* destination, DType to, int64_t count);

}  // namespace pippin
