// The values of constants, and the spelling of types.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "mil/program.h"

namespace pippin::mil {

std::string to_string(const Type& type);  // "fp16[1,?,8]", "uint4[64]", "string"

// The element type that MIL spells "fp16" or "int32", as in a cast's `dtype`.
std::optional<DType> find_dtype(std::string_view name);

// The elements, with the type and shape that the literal declares. Throws its fault, if it has one.
Tensor value_of(const Literal& literal);

}  // namespace pippin::mil
