// The inputs and outputs of an imported function: the package's features, or the source's ports.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontends/coreml/import.h"
#include "ir/builder.h"

namespace pippin::coreml {

using FeatureValues = std::map<std::string, Value>;

// Adds the graph's inputs, and returns each input feature as the package sees it. A flexible size
// becomes a symbol, and the graph stops on a size that the description does not allow.
FeatureValues add_inputs(Builder& b, const mil::Function& function, Interface interface,
                         Purpose purpose);

void add_outputs(Builder& b, const mil::Function& function, const FeatureValues& results,
                 Interface interface);

// What the source's state starts from, once `graph` has the source's inputs and outputs.
Tensors first_state(const mil::Function& function, const Graph& graph);

}  // namespace pippin::coreml
