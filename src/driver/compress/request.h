// What a user can ask of compression.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/compress/formats.h"
#include "io/picture.h"

namespace pippin {

// Hears of long work as it goes on. The last call for a task has `done` equal to `total`.
using Progress = std::function<void(std::string_view task, int64_t done, int64_t total)>;

struct CalibrationSource {
  std::string path;  // A file or a folder. Empty if there is no calibration.
  PictureOptions picture;
  bool is_spooled = false;  // A face wrote these files, one for each sample that it was handed.
};

struct CompressionRequest {
  std::optional<compress::WeightFormat> weights;  // Without it, nothing is compressed.
  std::optional<compress::ActivationFormat> activations;
  CalibrationSource calibration;
  Progress progress = [](std::string_view, int64_t, int64_t) {};
};

}  // namespace pippin
