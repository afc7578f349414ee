// Which nodes of an fp16 program must stay in fp32, on any back end. The rules are in precision/.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "ir/graph.h"
#include "runtime/node_precision.h"

namespace pippin::coreml {

struct NodePrecision {
  DType float_type = DType::kF32;
  bool saturates = false;   // It builds a mask for a softmax, so huge inputs become kHalfMaskFill.
  std::string_view reason;  // Why it stays in fp32, if the user should hear of it.
};

// By node id. The graph must be a whole function: the rules follow values from end to end.
std::vector<NodePrecision> plan_precision(const Graph& graph, const CompileOptions& options);

// For a graph that passes have changed since it was planned: also keeps in fp32 what its new
// constants, and the new places of its layout ops, call for.
std::vector<NodePrecision> amend_precision(const Graph& graph, std::vector<NodePrecision> planned,
                                           const CompileOptions& options);

}  // namespace pippin::coreml
