// PyTorch and ONNX Runtime compute an operator on 16-bit floats in f32, and round once. Each op of
// the IR does so too, so only an operator that is composed of several needs these.
#pragma once

#include "ir/compose/arithmetic.h"

namespace pippin {

constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr DType working_type(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

inline Term widen(Term x) { return x.cast(working_type(x.value.dtype())); }

}  // namespace pippin
