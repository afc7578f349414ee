// A float weight in the form in which it is stored. Back ends read weights through this, a part at
// a time, so that none is ever expanded whole.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace pippin {

struct StoredWeight {
  enum class Kind : uint8_t {
    kFloats,   // The elements are the values.
    kAffine,   // (element - zero) * scale
    kPalette,  // The elements are indices, each into the palette of its block.
  };

  Kind kind = Kind::kFloats;
  DType dtype = DType::kF32;  // Of the values.
  Tensor elements;

  // Unless the kind is kFloats: for each axis, how many neighbours share their parameters. The last
  // block may be short.
  Ints block;
  Tensor scale, zero;  // Each broadcasts to `block_counts()`.
  Tensor palettes;     // [block_counts()..., entries, 1]

  int bits() const;  // That an element takes.
  Ints block_counts() const;
  int64_t byte_size() const;  // With its parameters.

  // Writes the values of elements [first, first + count).
  void read(int64_t first, int64_t count, float* values) const;
};

// The weight that `value` is, if it is a float constant, or is dequantized or depalettized from
// constants. It may have been reshaped or widened since, so `elements` may have another shape.
std::optional<StoredWeight> stored_weight(Value value);

// From the operands of these ops. A palette's entries must be single numbers.
StoredWeight affine_weight(const Ints& block, const Tensor& x, const Tensor& scale,
                           const Tensor& zero);
StoredWeight palette_weight(const Tensor& indices, const Tensor& palettes);

}  // namespace pippin
