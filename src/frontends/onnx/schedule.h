#pragma once

#include "frontends/onnx/proto.h"

namespace pippin::onnx {

// Puts the nodes of the graph and its subgraphs in an order that can run, as near to the file's as
// possible, drops those that no output needs, and marks which node outputs are used.
// Throws, naming the nodes, on a cycle or a value that nothing produces.
void schedule(GraphProto& graph);

}  // namespace pippin::onnx
