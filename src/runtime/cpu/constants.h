// The values of a graph that do not depend on its inputs, such as dequantized weights.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "runtime/cpu/weight_cache.h"

namespace pippin::cpu {

// Values are computed on request and not kept, so a weight is held only in its packed form.
class Constants {
 public:
  explicit Constants(const Graph& graph);  // Its types must be static.

  bool contains(Value value) const { return entries_[value.id()].node_count > 0; }
  Tensor evaluate(Value value) const;

  // Appends what tells this value from others, and is the same in every plan.
  void describe(Value value, WeightKey& key) const;

 private:
  struct Entry {
    int node_count = 0;  // The size of the expression; 0 if it is not constant.
    Tensor tensor;       // Only for a leaf.
  };
  std::vector<Entry> entries_;
};

}  // namespace pippin::cpu
