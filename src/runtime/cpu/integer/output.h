// Where an integer layer's sums go: to codes if a `quantize` follows, and otherwise to floats.
#pragma once

#include <optional>
#include <vector>

#include "runtime/cpu/integer/kernels/integer_kernels.h"
#include "runtime/cpu/steps/chain.h"

namespace pippin::cpu {

// A `quantize` with constant parameters that a value alone leads to, through activations at most.
struct Quantizer {
  std::vector<Node> nodes;  // Ending with the `quantize`.
  std::vector<Link> links;  // The activations, but for a last clamp, which narrows the coding.
  Coding coding;

  static std::optional<Quantizer> after(Planner& planner, Value value);

  // Takes over the nodes, and allocates and binds the codes.
  View take_over(Planner& planner, const Ints& order, Step& step) const;
};

// The result of a node as a matrix: in `order`, with the last axis as its columns.
class LayerOutput {
 public:
  LayerOutput(Planner& planner, Node node, const Ints& order, const View& bias, Step& step);

  // The part that begins at `row` and `column`. The sums are overwritten.
  void write(const Frame& frame, const Sums& sums, const SumScales& scales, int64_t row,
             int64_t column) const;

  // For a kernel that makes floats: it fills `room_for` with `finish`, and then calls `complete`.
  Block room_for(const Frame& frame, int64_t row, int64_t column, const Block& scratch) const;
  Finish finish(const Frame& frame, int64_t row, int64_t column) const;
  void complete(const Frame& frame, const Block& floats, int64_t row, int64_t column) const;

 private:
  CodeBlock codes_at(const Frame& frame, int64_t row, int64_t column, int64_t rows,
                     int64_t columns) const;

  const IntegerKernels* kernels_;
  std::optional<Epilogue> floats_;

  // Otherwise:
  std::vector<Link> links_;
  Coding coding_;
  Ref codes_, bias_;
  int64_t columns_ = 0;
};

}  // namespace pippin::cpu
