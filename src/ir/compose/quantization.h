// Quantized forms that source formats share, in terms of the IR.
#pragma once

#include "ir/builder.h"

namespace pippin {

// Quantize, with codes from `lowest` to `highest`. A range narrower than their type's is a clamp on
// the floats, so that nothing comes between the codes and their dequantize.
Value quantize_within(Builder& b, Value x, Value scale, Value zero, double lowest, double highest);

// For a product of codes that a source computes in integers and then casts to floats. Each operand
// is dequantized with this power of two, and `unscaled_sums` undoes that. It changes no bit in f32,
// and keeps the sums within fp16. A pass puts the true scales in its place if they follow.
inline constexpr double kOperandScale = 0x1p-7;
inline constexpr double kFactorOfSums = 1 / (kOperandScale * kOperandScale);
Value unscaled_sums(Builder& b, Value sums);

}  // namespace pippin
