#pragma once

#include <string_view>

#include "ir/builder.h"

namespace pippin {

// NumPy's einsum, with ellipses, diagonals, broadcasting and an implicit result, as transposes,
// sums and matrix products. Operands are contracted from left to right.
Value einsum(Builder& b, std::string_view equation, const Values& operands);

}  // namespace pippin
