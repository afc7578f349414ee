#include "eval/peak.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace pippin {

// Magnitudes are in the order of their bits, and a maximum of integers can be vectorised.
float finite_peak(const Tensor& tensor) {
  constexpr int64_t kPiece = 1024;
  constexpr auto kInfinity = std::bit_cast<int32_t>(std::numeric_limits<float>::infinity());
  int32_t peak = 0;
  for (int64_t first = 0; first < tensor.size(); first += kPiece) {
    float piece[kPiece] = {};
    tensor.read(first, std::min(kPiece, tensor.size() - first), DType::kF32, piece);
    for (const float value : piece) {
      const int32_t magnitude = std::bit_cast<int32_t>(value) & INT32_MAX;
      peak = std::max(peak, magnitude & -static_cast<int32_t>(magnitude < kInfinity));
    }
  }
  return std::bit_cast<float>(peak);
}

}  // namespace pippin
