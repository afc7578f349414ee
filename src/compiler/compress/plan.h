// What to compress, and to what. A plan is made for one optimized graph, and then serves every
// graph that is compiled from the same source: for other sizes, with pictures, or cut up to be
// examined. So it knows a weight by its contents, and a node by its source layer.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compress/histogram.h"
#include "compiler/compress/weight.h"

namespace pippin::compress {

using WeightKey = std::pair<Ints, uint64_t>;  // Its shape, and the hash of its stored bytes.
WeightKey key_of(const Tensor& weight);

// The layer's name, the op, and how many earlier nodes that make floats have both.
using NodeKey = std::tuple<std::string, std::string, int>;
std::vector<NodeKey> node_keys(const Graph& graph);  // By node id.

// Where a node's values pass through 8 bits.
struct NodeGrids {
  std::array<std::optional<ActivationGrid>, 2> inputs;  // For this reader alone.
  std::optional<ActivationGrid> result;                 // For every node that reads it.
};

struct Plan {
  std::map<WeightKey, std::shared_ptr<const CompressedWeight>> weights;
  std::map<NodeKey, NodeGrids> activations;
};

// The pass. A weight becomes a `dequantize` or a `depalettize` of constants, straight before the
// layer that reads it, and an activation passes through a `quantize` and a `dequantize`.
void apply(const Plan& plan, Graph& graph);

}  // namespace pippin::compress
