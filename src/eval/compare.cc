#include "eval/compare.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace pippin {

Comparison compare(const std::string& name, const Tensor& actual, const Tensor& expected,
                   double min_psnr) {
  Comparison result{name, to_string(expected)};
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    result.problem = format_text("it is {}, not {}", actual, expected);
    return result;
  }
  constexpr int64_t kPiece = 4096;
  double got[kPiece];
  double want[kPiece];
  double squared_error = 0;
  int64_t different = 0;
  for (int64_t first = 0; first < expected.size(); first += kPiece) {
    const int64_t count = std::min(kPiece, expected.size() - first);
    actual.read(first, count, DType::kF64, got);
    expected.read(first, count, DType::kF64, want);
    for (int64_t i = 0; i < count; ++i) {
      if (std::isfinite(want[i])) result.peak = std::max(result.peak, std::abs(want[i]));
      if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      const double error = std::abs(got[i] - want[i]);
      ++different;
      if (!std::isfinite(error)) {
        ++result.non_finite;
        continue;
      }
      result.max_error = std::max(result.max_error, error);
      squared_error += error * error;
    }
  }
  const double noise = std::sqrt(squared_error / static_cast<double>(expected.size()));
  result.psnr_db = different == 0 ? kExactPsnr
                   : result.non_finite > 0
                       ? 0
                       : std::clamp(20 * std::log10(result.peak / noise), -kExactPsnr, kExactPsnr);

  if (result.non_finite > 0) {
    result.problem =
        format_text("{} of {} values are not finite", result.non_finite, actual.size());
  } else if (!is_float(expected.dtype()) && !identical(actual, expected)) {
    result.problem =
        format_text("{} of {} values differ", std::max<int64_t>(different, 1), actual.size());
  } else if (result.psnr_db < min_psnr) {
    result.problem = format_text("PSNR is below {} dB", min_psnr);
  }
  return result;
}

}  // namespace pippin
