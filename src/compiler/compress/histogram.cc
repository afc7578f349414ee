#include "compiler/compress/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "compiler/compress/rounding.h"

namespace pippin::compress {
namespace {

// A bin is an exponent and 7 bits of fraction. The first also holds all that is under 2^-24, and
// the last all that is from 2^16 up or is no number.
constexpr int kFractionBits = 7;
constexpr int kBinShift = 23 - kFractionBits;
constexpr int kFirstBin = (127 - 24) << kFractionBits;
constexpr int kBinsForASign = ((24 + 16) << kFractionBits) + 1;
constexpr int kLastCode = 255;

float bin_start(int bin) {
  return std::bit_cast<float>(static_cast<uint32_t>(bin + kFirstBin) << kBinShift);
}

struct Bin {
  double magnitude = 0;
  double count = 0;
};
using Side = std::vector<Bin>;  // The bins of one sign that hold anything, in ascending order.

// Within the grid, a value is as likely to fall anywhere between two steps, unless it rounds to 0.
double squared_error(const Side& side, double scale, int steps) {
  const double reach = steps * scale;
  double total = 0;
  for (const auto& [magnitude, count] : side) {
    const double beyond = magnitude < scale / 2 ? magnitude : magnitude - reach;
    total += count * (beyond > 0 ? beyond * beyond : scale * scale / 12);
  }
  return total;
}

ActivationGrid grid_between(double below, double above) {
  // Core ML may flush a scale that is subnormal in fp16.
  const float scale = half_scale(std::max(0x1p-14, (below + above) / kLastCode));
  return {scale, std::min(kLastCode, static_cast<int>(std::lround(below / scale)))};
}

}  // namespace

Histogram::Histogram() : counts_(size_t{2} * kBinsForASign) {}

void Histogram::add(std::span<const float> values) {
  for (const float value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const int leading = static_cast<int>((bits << 1) >> (kBinShift + 1));
    const int bin = std::clamp(leading - kFirstBin, 0, kBinsForASign - 1);
    ++counts_[bin + (bits >> 31) * kBinsForASign];
  }
}

std::optional<ActivationGrid> Histogram::best_grid() const {
  std::array<Side, 2> sides;
  std::array<double, 2> peaks{};
  for (size_t sign = 0; sign < 2; ++sign) {
    const int64_t* counts = &counts_[sign * kBinsForASign];
    if (counts[kBinsForASign - 1] > 0) return std::nullopt;
    for (int bin = 1; bin < kBinsForASign; ++bin) {
      if (counts[bin] == 0) continue;
      peaks[sign] = bin_start(bin + 1);
      sides[sign].push_back({(bin_start(bin) + peaks[sign]) / 2, static_cast<double>(counts[bin])});
    }
  }
  if (sides[0].empty() && sides[1].empty()) return std::nullopt;

  const auto error_with = [&](const std::array<double, 2>& reach) {
    const auto [scale, zero] = grid_between(reach[1], reach[0]);
    return squared_error(sides[0], scale, kLastCode - zero) + squared_error(sides[1], scale, zero);
  };
  // Each end in turn moves in from its peak, by steps of 3%, to as little as a sixth of it.
  constexpr int kTurns = 4, kSteps = 60;
  std::array<double, 2> best = peaks;
  double least = error_with(best);
  for (int turn = 0; turn < kTurns; ++turn) {
    const int sign = turn % 2;
    std::array<double, 2> reach = best;
    for (int step = 0; step < kSteps && peaks[sign] > 0; ++step) {
      reach[sign] = peaks[sign] * std::pow(0.97, step);
      const double error = error_with(reach);
      if (error >= least) continue;
      least = error;
      best = reach;
    }
  }
  return grid_between(best[1], best[0]);
}

}  // namespace pippin::compress
