// A constant that refers to the graph's own tensors, and the operations that expand a compressed
// one when the model loads. Nothing is converted or copied until the package is written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mil/program.h"

namespace pippin::coreml {

// The value is (palettes[data] - zero) * scale, less the steps whose tensors are undefined.
struct Weight {
  Tensor data;
  Ints permutation;  // Of every tensor; empty for none.

  // [groups for each axis..., entries, vector size], where `data` has just the bits for an entry.
  Tensor palettes;
  int vector_axis = 0;

  // These have one shape, which divides that of the value. An integer zero point is stored as
  // `data` is.
  Tensor scale;
  Tensor zero;

  bool is_compressed() const { return palettes.defined() || scale.defined(); }
  Ints stored_shape() const;  // Of the value, before the permutation.
  Ints shape() const;         // After it.

  // The same elements in another shape, if that needs no operation.
  std::optional<Weight> reshaped(const Ints& shape) const;
};

// Text that is equal only for equal weights, for as long as their tensors live.
std::string identity_of(const Weight& weight);

// The axis along which per-channel parameters of this shape vary: -1 if they are all one value, and
// nothing if they vary along several.
std::optional<int> channel_axis(const Ints& shape);

// The first opset with operations that expand this compressed weight.
mil::Opset oldest_opset(const Weight& weight);

// Those operations, without their outputs. If there are two, the first gives the second's `data`.
std::vector<mil::Operation> make_expansion(const Weight& weight, DType dtype, mil::Opset opset);

// The stored bytes of i8 or u8 `codes`, read as unsigned elements of `bits` each.
Tensor as_unsigned(const Tensor& codes, const Ints& shape, int bits);

}  // namespace pippin::coreml
