// Matrix products, cut to fit the caches and the threads.
#pragma once

#include <vector>

#include "runtime/cpu/steps/chain.h"
#include "runtime/cpu/steps/panels.h"

namespace pippin::cpu {

// A distance between rows that keeps them out of each other's cache sets: an odd number of lines.
constexpr int64_t conflict_free_pitch(int64_t floats) { return round_up(floats, 16) | 16; }

// Multiplies a few rows by packed panels. The depth is taken in blocks, so that a panel's block
// stays in the first-level cache while the rows pass over it, and the rows' in the second.
class Gemm {
 public:
  static constexpr int64_t kMaxRows = 192;

  // Each row is made of `segments`, and is usually `row_stride` from the one before.
  Gemm(const Kernels& kernels, const std::vector<Segment>& segments, int64_t row_stride,
       int64_t columns);

  const Panels& panels() const { return panels_; }
  int64_t scratch_floats(int64_t rows) const { return rows * copy_pitch_; }

  // Fills the columns of `out` that panels [first, end) give. `out` and `finish` begin at column 0.
  // `scratch` may be null.
  void multiply(const float* const* rows, const float* packed, int64_t first, int64_t end,
                const Block& out, const Finish& finish, float* scratch) const;

 private:
  struct DepthBlock {
    std::vector<Segment> segments;
    int64_t first = 0;
    int64_t depth = 0;
  };

  void copy_rows(const DepthBlock& block, const float* const* rows, int64_t count, float* to) const;

  Panels panels_;
  void (*kernel_)(const PanelProduct&);
  std::vector<DepthBlock> blocks_;
  int64_t copy_pitch_ = 0;  // If not 0, each block of the rows is first copied to the scratch.
};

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
