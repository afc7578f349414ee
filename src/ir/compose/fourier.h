// A Fourier transform is a product with its basis: at the frame lengths of audio models, every back
// end runs that well.
#pragma once

#include "ir/compose/arithmetic.h"

namespace pippin {

inline constexpr int64_t kMaxFourierLength = 8192;

struct FourierTransform {
  Dim length;  // Of the signal.
  bool inverse = false;
  bool one_sided = false;  // The spectrum is that of a real signal, and holds only its first half.

  Dim half() const { return floor_div(length, 2) + 1; }
  Dim input_count() const { return one_sided && inverse ? half() : length; }
  Dim output_count() const { return one_sided && !inverse ? half() : length; }
};

// The real and imaginary parts of the matrix, each [inputs, output_count].
struct FourierBasis {
  Term cosines;
  Term sines;
};

// The rows for the first `inputs` elements, times `scale`, which is an f64 scalar.
FourierBasis fourier_basis(Builder& b, const FourierTransform& transform, const Dim& inputs,
                           Value scale, DType dtype);

}  // namespace pippin
