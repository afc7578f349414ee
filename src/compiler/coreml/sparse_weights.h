// The graph has no sparse tensors, so the zeros that a source package left out are left out again
// once it is lowered.
#pragma once

#include "mil/program.h"

namespace pippin::coreml {

bool has_sparse_weights(const mil::Package& package);

// Stores each weight as a mask and its other elements, where that is smaller and the opset can.
void make_weights_sparse(mil::Package& package);

}  // namespace pippin::coreml
