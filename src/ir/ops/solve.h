#pragma once

#include "ir/op.h"

namespace pippin {

// The x for which a x = b, by elimination with partial pivoting. Inputs: floats a [..., N, N] and
// b [..., N, K] with the same batch axes. A singular `a` divides by zero, so x is not finite.
struct Solve {
  static constexpr std::string_view kName = "solve";
  static void fields(auto&, auto&&) {}
  TensorType infer(const TensorType& a, const TensorType& b) const;
};

}  // namespace pippin
