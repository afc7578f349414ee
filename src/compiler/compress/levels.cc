#include "compiler/compress/levels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "compiler/compress/rounding.h"

namespace pippin::compress {
namespace {

struct Extent {
  float lowest = 0;
  float highest = 0;
};

Extent extent_of(std::span<const float> values) {
  Extent extent{values[0], values[0]};
  for (const float value : values) {
    extent.lowest = std::min(extent.lowest, value);
    extent.highest = std::max(extent.highest, value);
  }
  return extent;
}

// Of all the values before some point, each counted by its importance.
struct Totals {
  double count = 0;
  double sum = 0;
};

// Sorts the values into about `wanted` cells, and gives the totals before each and after the last.
// The best entries are spread as the cube root of the density, so the cells are too.
std::vector<Totals> cut_into_cells(std::span<const float> values,
                                   std::span<const float> importances, int wanted) {
  const int bin_count = 4 * wanted;
  const auto [lowest, highest] = extent_of(values);
  const double bins_per_unit = bin_count / std::max<double>(highest - lowest, 1e-30);
  std::vector<Totals> bins(bin_count);
  for (size_t row = 0; row < values.size(); row += importances.size()) {
    for (size_t i = 0; i < importances.size(); ++i) {
      const double value = values[row + i];
      Totals& bin =
          bins[std::min(static_cast<int>((value - lowest) * bins_per_unit), bin_count - 1)];
      bin.count += importances[i];
      bin.sum += importances[i] * value;
    }
  }
  // A gap is given room too, so that no cell joins an outlier to values far from it.
  std::vector<double> spread;
  double whole = 0;
  for (const Totals& bin : bins) whole += spread.emplace_back(std::cbrt(bin.count));
  const double room_for_a_bin = whole / bin_count / 4;
  std::vector<Totals> cells(1);
  double filled = whole;
  for (int i = 0; i < bin_count; ++i) {
    if (bins[i].count > 0) {
      if (filled >= whole / wanted) {
        cells.push_back(cells.back());
        filled = 0;
      }
      cells.back().count += bins[i].count;
      cells.back().sum += bins[i].sum;
    }
    filled += spread[i] + room_for_a_bin;
  }
  return cells;
}

// Exact k-means in one dimension, by dynamic programming. A cluster's squared error is its sum of
// squares, which no choice changes, less sum^2 / count, which is called its gain here.
class Clustering {
 public:
  explicit Clustering(const std::vector<Totals>& cells)
      : cells_(cells), last_(static_cast<int>(cells.size()) - 1), gains_(cells.size()) {
    for (int end = 1; end <= last_; ++end) gains_[end] = gain(0, end);
    starts_.emplace_back(cells.size());
  }

  void add_cluster() {
    const int earlier = static_cast<int>(starts_.size());
    starts_.emplace_back(cells_.size());
    fewer_ = gains_;
    solve(earlier + 1, last_, earlier, last_ - 1);
  }

  std::vector<float> means() const {
    std::vector<float> means(starts_.size());
    int end = last_;
    for (size_t cluster = means.size(); cluster-- > 0;) {
      const int start = starts_[cluster][end];
      means[cluster] = static_cast<float>((cells_[end].sum - cells_[start].sum) /
                                          (cells_[end].count - cells_[start].count));
      end = start;
    }
    return means;
  }

 private:
  double gain(int start, int end) const {
    const double sum = cells_[end].sum - cells_[start].sum;
    return sum * sum / (cells_[end].count - cells_[start].count);
  }

  // The last cluster's best start never moves back as its end moves on, or as clusters are added.
  void solve(int first_end, int last_end, int earliest, int latest) {
    if (first_end > last_end) return;
    const int end = (first_end + last_end) / 2;
    const int to = std::min(latest, end - 1);
    int best = std::min(std::max(earliest, starts_.end()[-2][end]), to);
    double most = -std::numeric_limits<double>::infinity();
    for (int start = best; start <= to; ++start) {
      const double total = fewer_[start] + gain(start, end);
      if (total <= most) continue;
      most = total;
      best = start;
    }
    gains_[end] = most;
    starts_.back()[end] = best;
    solve(first_end, end - 1, earliest, best);
    solve(end + 1, last_end, best, latest);
  }

  const std::vector<Totals>& cells_;
  int last_;
  // By the end of the cells that are covered: the best gain, and that with one cluster fewer.
  std::vector<double> gains_, fewer_;
  std::vector<std::vector<int>> starts_;  // Of the last cluster, by their number and by that end.
};

}  // namespace

// Clipping the largest values makes the steps finer for all the others, which pays most when there
// are few levels. The candidates are tried side by side, one in each lane of a vector.
float choose_scale(std::span<const float> values, std::span<const float> importances,
                   CodeRange codes) {
  constexpr int kCandidates = 16, kUnclipped = 2;
  const float step = codes.highest < 16 ? 0.025f : 0.004f;
  const auto [lowest, highest] = extent_of(values);
  const float unclipped = std::max(lowest / codes.lowest, highest / codes.highest);
  std::array<float, kCandidates> scales{}, inverses{}, errors{};
  for (int i = 0; i < kCandidates; ++i) {
    scales[i] = half_scale(unclipped * (1 + step * static_cast<float>(kUnclipped - i)));
    inverses[i] = 1 / scales[i];
  }
  for (size_t at = 0; at < values.size(); ++at) {
    const float value = values[at], importance = importances[at];
#pragma GCC unroll 1
    for (int i = 0; i < kCandidates; ++i) {
      const float steps = value * inverses[i];
      const float miss =
          steps - nearest_whole(std::min(std::max(steps, codes.lowest), codes.highest));
      errors[i] += importance * miss * miss;
    }
  }
  for (int i = 0; i < kCandidates; ++i) errors[i] *= scales[i] * scales[i];
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

std::vector<float> choose_palette(std::span<const float> values, std::span<const float> importances,
                                  int entries) {
  const std::vector<Totals> cells =
      cut_into_cells(values, importances, std::max(512, 12 * entries));
  Clustering clustering(cells);
  for (int count = 1; count < std::min<int64_t>(entries, std::ssize(cells) - 1); ++count)
    clustering.add_cluster();
  std::vector<float> palette = clustering.means();
  for (float& entry : palette) entry = static_cast<float>(Half(entry));
  palette.resize(entries, palette.back());
  return palette;
}

}  // namespace pippin::compress
