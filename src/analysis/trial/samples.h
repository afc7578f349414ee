// The inputs on which a compiled model is tried.
#pragma once

#include <string>
#include <vector>

#include "analysis/driver.h"

namespace pippin {

struct InputSet {
  std::string origin;  // "your inputs"
  std::vector<Tensors> inputs;
};

// What to try one function on, the best first: the user's samples, the example that the source
// carries, and seeded inputs of a few sizes. All have sizes that are being compiled for.
std::vector<InputSet> candidate_inputs(const LoadedModel& loaded, int function,
                                       const CompileRequest& request);

}  // namespace pippin
