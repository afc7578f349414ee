// The inputs on which a compiled model is tried.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "driver/build.h"

namespace pippin {

struct InputSet {
  std::string origin;  // "your inputs"
  std::vector<Tensors> inputs;
};

// Offers inputs for one function until `take` accepts some, the best first: the user's samples, the
// example that the source carries, and seeded inputs of a few sizes. All have sizes that are being
// compiled for. Returns whether any were taken.
bool offer_inputs(const LoadedModel& loaded, int function, const CompileRequest& request,
                  const std::function<bool(const InputSet&)>& take);

}  // namespace pippin
