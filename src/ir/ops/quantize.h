// Between floats and the small integers that stand for them. Folding leaves `Dequantize` and
// `Depalettize` alone, so weights stay compressed; ir/stored_weight.h reads those.
#pragma once

#include "ir/op.h"

namespace pippin {

// round(x / scale) + zero, to even, saturated to zero's type. Scale and zero broadcast to x.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  static void fields(auto&, auto&&) {}
  TensorType infer(const TensorType& x, const TensorType& scale, const TensorType& zero) const;
};

// (x - zero) * scale, in scale's type. The zero point has the type of x, or that of the scale.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  // For each axis of x, how many neighbours share a scale and a zero point; the last block may be
  // short. Those two broadcast to the number of blocks. If this is empty, they broadcast to x.
  Ints block;
  static void fields(auto& op, auto&& visit) { visit("block", op.block); }
  TensorType infer(const TensorType& x, const TensorType& scale, const TensorType& zero) const;
};

// Looks u8 indices up in float palettes: [groups for each axis of the indices..., entries, vector
// size]. The groups divide their axes evenly. An entry's elements lie along `vector_axis` of the
// result. An index past the last entry is an error.
struct Depalettize {
  static constexpr std::string_view kName = "depalettize";
  int vector_axis = 0;
  static void fields(auto& op, auto&& visit) { visit("vector_axis", op.vector_axis); }
  TensorType infer(const TensorType& indices, const TensorType& palettes) const;
};

}  // namespace pippin
