// Choosing the few values that a run of weights will be rounded to.
#pragma once

#include <span>
#include <vector>

namespace pippin::compress {

struct CodeRange {
  float lowest = 0;
  float highest = 0;
};

// The fp16 scale that gives the least squared error, each value's weighted by its importance.
float choose_scale(std::span<const float> values, std::span<const float> importances,
                   CodeRange codes);

// The same for a palette, which is ascending. `values` are whole rows, as long as `importances`.
std::vector<float> choose_palette(std::span<const float> values, std::span<const float> importances,
                                  int entries);

}  // namespace pippin::compress
