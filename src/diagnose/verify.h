// Whether a model's Core ML form computes what its source does. Core ML is simulated.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/compilation.h"
#include "driver/trial/layer_errors.h"
#include "eval/compare.h"

namespace pippin {

struct VerifyOptions {
  std::string function;
  std::optional<Tensors> inputs;  // Without them: the model's bundled cases, or else seeded inputs.
  double min_psnr = kDefaultMinPsnr;
  int threads = 0;
};

struct Verification {
  std::string subject;    // What ran, such as "the package (simulated)".
  std::string reference;  // What it was held to.
  std::vector<Comparison> outputs;
  std::optional<LayerError> first_failing_layer;  // Looked for only if an output fails.
  Notes notes;

  bool ok() const;
};

// The reference is `against` if there is one. Otherwise it is the bundled outputs, a source model's
// or program's own graph on the CPU, or a package's own graph with nothing rounded to fp16.
Verification verify(const Compilation& compilation, const LoadedModel* against,
                    const VerifyOptions& options);

}  // namespace pippin
