// Matrix products, cut to fit the caches and the threads.
#pragma once

#include <vector>

#include "runtime/cpu/steps/balanced.h"
#include "runtime/cpu/steps/chain.h"
#include "runtime/cpu/steps/narrow.h"

namespace pippin::cpu {

// A distance between rows that keeps them out of each other's cache sets: an odd number of lines.
constexpr int64_t conflict_free_pitch(int64_t floats) { return round_up(floats, 16) | 16; }

// Multiplies a few rows by packed panels. The depth is taken in blocks, so that a panel's block
// stays in the first-level cache while the rows pass over it, and the rows' in the second.
class Gemm {
 public:
  static constexpr int64_t kMaxRows = Grid::kMaxRows;

  // Each row is made of `segments`.
  Gemm(const Kernels& kernels, const std::vector<Segment>& segments, const GemmChoice& choice);

  const GemmChoice& choice() const { return choice_; }
  const Panels& panels() const { return choice_.panels; }
  int64_t scratch_floats(int64_t rows) const;

  // Fills the columns of `out` that panels [first, end) give. `out` and `finish` begin at column 0.
  // `scratch` is aligned to a cache line.
  void multiply(const float* const* rows, const float* packed, int64_t first, int64_t end,
                const Block& out, const Finish& finish, float* scratch) const;

 private:
  struct DepthBlock {
    std::vector<Segment> segments;
    int64_t first = 0;
    int64_t depth = 0;
  };

  // What `multiply` was given.
  struct Task {
    const float* const* rows;
    const float* packed;
    int64_t first, end;
    const Block& out;
    const Finish& finish;
    float* scratch;
  };

  void multiply_block(const Task& task, const DepthBlock& block) const;
  void multiply_balanced_block(const Task& task, const DepthBlock& block) const;
  void multiply_narrow(const Task& task, const DepthBlock& block, int64_t panel,
                       PanelProduct product) const;
  void copy_rows(const Task& task, const DepthBlock& block, const float** copies) const;
  const float* next_weights(const Task& task, const DepthBlock& block, int64_t panel) const;
  Block output(const Task& task, int64_t panel) const;
  Finish finish_of(const Task& task, const DepthBlock& block, int64_t panel) const;

  const Kernels* kernels_;
  GemmChoice choice_;
  BalancedLayout balanced_;  // These two apply if the weight is held so.
  NarrowLayout narrow_;
  std::vector<DepthBlock> blocks_;
  int64_t copy_pitch_ = 0;
};

// A product's right operand in the form that suits it, as [batches, floats].
struct PackedGemm {
  Gemm gemm;
  View packed;
};

// `shape.depth` is the sum of the segments' lengths.
PackedGemm pack_for_gemm(Planner& planner, Value weight, const WeightLayout& layout,
                         const std::vector<Segment>& segments, const ProductShape& shape);

// A batch of products whose results make one matrix.
struct Product {
  Gemm gemm;
  View left;
  Walk left_batches;
  Walk left_rows;
  View packed;
  Walk packed_batches;
  bool side_by_side = false;  // The results are groups of columns, and not of rows.
};

// Makes `step` run the product and its epilogue.
void run_product(Planner& planner, const Product& product, const Epilogue& epilogue, Step& step);

}  // namespace pippin::cpu
