// How a graph's inputs and outputs cross Core ML's interface, which has fewer types and ranks.
#pragma once

#include <string>
#include <vector>

#include "base/diagnostic.h"
#include "ir/graph.h"
#include "mil/program.h"

namespace pippin::coreml {

// The type of the feature that stands for a value of this type.
TensorType feature_type(const TensorType& type, mil::Opset opset);

// Whether a package declares just these sizes, and not a range that covers them.
bool can_list(const Graph& graph, const std::vector<Bindings>& enumerated, mil::Opset opset);

// Fills in the function's features and source ports. Its inputs and outputs are already named, in
// the graph's order. Returns what the user should hear about the flexible sizes.
Notes describe_interface(const Graph& graph, const std::vector<Bindings>& enumerated,
                         mil::Function& function);

}  // namespace pippin::coreml
