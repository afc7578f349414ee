// A function's precision is planned once, over its whole graph. The graphs that are then made of
// it, for a partition or for one size, keep their nodes' sources, and the plan finds them by those.
#pragma once

#include <unordered_map>

#include "compiler/coreml/precision.h"
#include "ir/copy.h"

namespace pippin {

class PrecisionPlan {
 public:
  // Plans a graph that has its own sources, or one that is specialized from such a graph. A node
  // that is planned for several sizes gets the wider type.
  void add(const Graph& graph, const CompileOptions& options);

  // fp32 for a node that no planned graph had.
  coreml::NodePrecision of(Node node) const;
  std::vector<coreml::NodePrecision> of(const Graph& graph) const;  // By node id.

  // Whether the plan for `before` still holds for `after`, which passes have made of it. It does
  // not if a layer in fp32 has been fused into, or merged with, one that may be in fp16.
  bool survives(const Graph& before, const Graph& after) const;

 private:
  std::unordered_map<SourceRef, coreml::NodePrecision> nodes_;
};

// How much of a graph's arithmetic there is, and how much of it a delegate does in fp16.
struct Arithmetic {
  double total = 0;
  double in_fp16 = 0;

  void add(Node node, DType float_type, const Bindings& sizes = {});
  double fp16_share() const { return total > 0 ? in_fp16 / total : 0; }
};

}  // namespace pippin
