// The older NeuralNetwork format.
#pragma once

#include "base/bytes.h"
#include "frontends/coreml/classifier.h"
#include "frontends/coreml/interface.h"

namespace pippin::coreml {

// Adds the network's layers, and returns the function's output features.
FeatureValues import_network(const Bytes& network, const mil::Function& function,
                             const FeatureValues& inputs, Builder& b, Model& model);

// Nothing unless the network is a classifier.
std::optional<Labels> network_labels(const Bytes& bytes);

}  // namespace pippin::coreml
