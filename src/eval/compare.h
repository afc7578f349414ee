// How close a result is to what it should be.
#pragma once

#include <string>

#include "base/tensor.h"

namespace pippin {

inline constexpr double kDefaultMinPsnr = 35;

// Stands for an infinite ratio, which JSON cannot hold. No real comparison comes near it.
inline constexpr double kExactPsnr = 999;

struct Comparison {
  std::string name;
  std::string type;        // Of the expected tensor.
  double peak = 0;         // Its largest finite magnitude.
  double max_error = 0;    // Over the elements that are finite in both.
  double psnr_db = 0;      // Of the peak against the root mean square error.
  int64_t non_finite = 0;  // Elements that are NaN or infinite on one side, and differ.
  std::string problem;     // Empty if it passes.

  bool ok() const { return problem.empty(); }
};

// Floats pass if they are finite where they should be and reach `min_psnr`. Integers must be equal.
Comparison compare(const std::string& name, const Tensor& actual, const Tensor& expected,
                   double min_psnr = kDefaultMinPsnr);

}  // namespace pippin
