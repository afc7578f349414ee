// All that the report page shows of a model.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/check.h"
#include "diagnose/inspect.h"
#include "driver/trial/layer_errors.h"

namespace pippin {

// How far each layer's result in Core ML, simulated, is from its result in fp32.
struct Accuracy {
  std::map<std::string, LayerError> layers;  // By name.
  std::string note;                          // How it was measured, or why it was not.
};

struct CompressedLayer : CompressedPart {
  double psnr_db = 0;  // Of the model's worst output, when this weight alone is compressed.
};

struct Survey {
  Inspection inspection;
  CheckReport check;
  Accuracy accuracy;
  std::vector<CompressedLayer> compression;
};

// Accuracy is measured on `inputs`, or else on seeded ones.
Survey survey(const Compilation& compilation, const std::string& function,
              const std::optional<Tensors>& inputs);

}  // namespace pippin
