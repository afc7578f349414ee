// Which nodes of an fp16 program must stay in fp32. The rules are in precision/.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "ir/graph.h"

namespace pippin::coreml {

// What a huge mask fill becomes in fp16. A score and two such masks still add up to a finite
// number.
inline constexpr double kHalfMaskFill = 30000;

struct NodePrecision {
  DType float_type = DType::kF32;
  bool saturates = false;   // It builds a mask for a softmax, so huge inputs become kHalfMaskFill.
  std::string_view reason;  // Why it stays in fp32, if the user should hear of it.
};

// By node id. The graph must be a whole function: the rules follow values from end to end.
std::vector<NodePrecision> plan_precision(const Graph& graph, const CompileOptions& options);

}  // namespace pippin::coreml
