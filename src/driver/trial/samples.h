// The inputs on which a compiled model is tried.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "driver/build.h"

namespace pippin {

struct InputSet {
  std::string origin;  // "your inputs"
  std::vector<Tensors> inputs;
};

// The inputs at the nearest size that is being compiled for, cropped or repeated if need be. At
// another, a program would run on the CPU and a package not at all. Nothing if they cannot be
// fitted.
std::optional<Tensors> fit_to_compiled_sizes(const Function& function, const Tensors& inputs,
                                             const std::vector<ShapeRequest>& shapes);

// Offers inputs for one function until `take` accepts some, the best first: the user's samples, the
// example that the source carries, and seeded inputs of a few sizes. All have sizes that are being
// compiled for. Returns whether any were taken.
bool offer_inputs(const LoadedModel& loaded, int function, const CompileRequest& request,
                  const std::function<bool(const InputSet&)>& take);

}  // namespace pippin
