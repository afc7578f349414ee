// The values that an activation takes, and the 8-bit grid that suits them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace pippin::compress {

// A value is (code - zero) * scale, with codes from 0 to 255.
struct ActivationGrid {
  float scale = 1;
  int zero = 0;

  bool operator==(const ActivationGrid&) const = default;
};

// Its bins are a float's leading bits, so they need no range beforehand, their number is fixed, and
// the order of the samples does not matter.
class Histogram {
 public:
  Histogram();

  void add(std::span<const float> values);

  // The grid with the least squared error, from rounding and from clipping. Nothing if the values
  // were all zero, or if any was not finite or was beyond fp16.
  std::optional<ActivationGrid> best_grid() const;

 private:
  std::vector<int64_t> counts_;  // Of the positive values by magnitude, and then of the negative.
};

}  // namespace pippin::compress
