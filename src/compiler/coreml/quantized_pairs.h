// What becomes of each activation that is quantized only to be dequantized again.
#pragma once

#include <vector>

#include "compiler/coreml/precision.h"
#include "ir/graph.h"
#include "mil/program.h"

namespace pippin::coreml {

// Of a quantize, the layout ops that its codes pass through, and the dequantizes that they end in.
enum class Pairing : uint8_t {
  kNone,
  kBytes,  // The codes stay 8-bit all the way, with no cast between a layer and its pair.

  // The same, but with the other signedness, in which the zero point is 0. Core ML is then faster.
  kRecentred,

  // The floats go through unrounded. Core ML has no form for a scale that follows the data, and
  // ordinary operations would round them in fp32, off the Neural Engine, for no gain in speed.
  kSkipped,
  kUnused,  // Of a node that only works out the scale or the zero point of a skipped pair.
};

// For each node, by id. A pair is skipped only if all the layers that it feeds are in fp16.
std::vector<Pairing> find_pairings(const Graph& graph, const std::vector<NodePrecision>& precision,
                                   mil::Opset opset);

}  // namespace pippin::coreml
