// Where precision goes: each layer's result in fp16, against the same result in fp32.
#pragma once

#include <string>
#include <vector>

#include "compiler/options.h"
#include "driver/load.h"
#include "eval/compare.h"

namespace pippin {

struct LayerError {
  Source source;
  Comparison result;         // Of the layer's last float value, or of the first that is not finite.
  std::vector<int> feeders;  // The earlier layers that it reads, by position.
  double flops = 0;

  bool overflows() const;  // Its true values are too large for fp16.
};
using LayerErrors = std::vector<LayerError>;

// The layers of an optimized graph, in the order in which they run. The inputs include any state.
// The graph is compiled with `options` and simulated. With none it runs as it is, as a package's
// does, against itself with nothing rounded.
LayerErrors measure_layers(const Graph& graph, const Tensors& inputs, const CompileOptions* options,
                           double min_psnr, int threads);

// The same for a function of a source model, which is optimized first, or of a package.
LayerErrors measure_layers(const LoadedModel& model, const Function& function, Tensors inputs,
                           const CompileOptions& options, double min_psnr = kDefaultMinPsnr,
                           int threads = 0);

// Null if every layer reaches the pass mark.
const LayerError* first_failing(const LayerErrors& layers);

// "node 'scale' (Mul) overflows fp16: ..."
std::string to_string(const LayerError& layer);

}  // namespace pippin
