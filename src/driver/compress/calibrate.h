// Running the float model over the calibration data, and gathering what passes through it.
#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "compiler/compress/histogram.h"
#include "compiler/compress/moments.h"
#include "driver/compress/calibration_data.h"

namespace pippin {

struct Calibration {
  std::vector<compress::Histogram> histograms;  // One for each value.
  std::vector<compress::InputMoments> moments;  // One for each layer.
};

// The values and the layers are in the graph of `function`.
Calibration calibrate(const Function& function, const Values& values,
                      const std::vector<Node>& layers, const CalibrationData& data,
                      const std::shared_ptr<ThreadPool>& pool, const Progress& progress);

}  // namespace pippin
