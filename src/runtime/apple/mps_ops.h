#pragma once

#include "ir/builder.h"

namespace pippin::apple {

// Adds what a node with one result becomes, given its inputs in the types that it works in. Throws
// the reason if MPSGraph cannot take it. Gives nothing if it can, but the form depends on sizes
// that are still symbols.
Value add_mps_ops(Builder& b, Node node, const Values& inputs);

}  // namespace pippin::apple
