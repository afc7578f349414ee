// Rough costs, for shares and thresholds.
#pragma once

#include "ir/graph.h"

namespace pippin {

// The number of elements. A size that `bindings` leaves open counts as a typical one in its bounds.
double estimate_elements(const Shape& shape, const Bindings& bindings = {});

// Two for each multiply-add, and otherwise about one for each element that the node touches.
// Inputs, constants and reshapes cost nothing, and a region counts once.
double estimate_flops(Node node, const Bindings& bindings = {});

}  // namespace pippin
