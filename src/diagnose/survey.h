// All that the report page shows of a model.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "diagnose/check.h"
#include "diagnose/inspect.h"
#include "driver/trial/layer_errors.h"

namespace pippin {

// How far each layer's result in Core ML, simulated, is from its result in fp32.
struct Accuracy {
  std::map<std::string, LayerError> layers;  // By name.
  std::string note;                          // How it was measured, or why it was not.
};

struct Survey {
  Inspection inspection;
  CheckReport check;
  Accuracy accuracy;
};

// Accuracy is measured on `inputs`, or else on seeded ones.
Survey survey(const Compilation& compilation, const std::string& function,
              const std::optional<Tensors>& inputs);

}  // namespace pippin
