#include "driver/compress/calibrate.h"

#include <algorithm>

#include "driver/trial/probes.h"
#include "driver/without_fp16.h"
#include "eval/random_streams.h"
#include "runtime/cpu/executor.h"

namespace pippin {

Calibration calibrate(const Function& function, const Values& values,
                      const std::vector<Node>& layers, const CalibrationData& data,
                      const std::shared_ptr<ThreadPool>& pool, const Progress& progress) {
  // Some ten rows for each input of a span settle its moments, so more samples cost no more there.
  constexpr int64_t kRowsInAll = 4096, kMostRows = 1024, kFewestRows = 4;
  const int64_t rows = std::clamp(kRowsInAll / data.size(), kFewestRows, kMostRows);

  Calibration result{.histograms = std::vector<compress::Histogram>(values.size())};
  Values taps = values;
  Ints layer_taps;
  for (const Node layer : layers) {
    result.moments.emplace_back(layer);
    layer_taps.push_back(std::ranges::find(taps, layer.input(0)) - taps.begin());
    if (layer_taps.back() == std::ssize(taps)) taps.push_back(layer.input(0));
  }

  const Graph probe = without_fp16(tapped(function.graph, taps, Outputs::kReplaced));
  const eval::FixedNoise noise;
  cpu::Executor executor(probe, pool);
  Tensors seen;
  progress("calibrating", 0, data.size());
  data.for_each([&](int64_t index, Tensors inputs) {
    inputs.insert(inputs.end(), function.initial_state.begin(), function.initial_state.end());
    Bindings sizes;
    executor.run(inputs, seen, sizes);
    const size_t layer_count = data.is_held_out(index) ? 0 : layers.size();
    pool->parallel_for(values.size() + layer_count, [&](size_t task, int) {
      if (task < values.size()) return result.histograms[task].add(seen[task].data<float>());
      const size_t layer = task - values.size();
      result.moments[layer].add(seen[layer_taps[layer]], sizes, rows);
    });
    progress("calibrating", index + 1, data.size());
  });
  return result;
}

}  // namespace pippin
