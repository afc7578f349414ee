// Finding what can be compressed in an optimized model.
#pragma once

#include <functional>
#include <vector>

#include "compiler/compress/plan.h"
#include "ir/model.h"

namespace pippin::compress {

bool is_weight_operand(Node node, int operand);
bool takes_moments(Node node);  // A `conv` or a `linear` whose bias can be changed.

struct WeightSite {
  WeightKey key;
  Tensor tensor;
  std::vector<Node> readers;  // In any function or region.

  bool is_read_transposed() const;  // By all of them, as a `linear`'s [K, N].
};

// The float constants of rank 2 or more that are read only as weights. Equal ones count as one.
std::vector<WeightSite> find_weights(const Model& model);

// A value that should be in 8 bits.
struct ActivationSite {
  struct Use {
    Node node;
    int operand = -1;  // Or -1 for the node's result, whoever reads it.
  };

  Value value;
  // Where it and its reshaped or max-pooled copies are rounded. They share its grid, so rounding
  // the copies loses nothing more.
  std::vector<Use> uses;
};

// The values around convolutions and linear layers whose weights `is_compressed` vouches for, and
// around the sums and pools between those. An activation function stays with the layer before it.
std::vector<ActivationSite> find_activations(const Graph& graph,
                                             const std::function<bool(Value)>& is_compressed);

}  // namespace pippin::compress
