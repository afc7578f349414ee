// Matrix products, cut to fit the caches and the threads.
#pragma once

#include <vector>

#include "runtime/cpu/steps/chain.h"
#include "runtime/cpu/steps/panels.h"

namespace pippin::cpu {

// Multiplies a few rows by packed panels. The depth is taken in blocks, so that a panel's block
// stays in the first-level cache while the rows pass over it, and the rows' in the second.
class Gemm {
 public:
  static constexpr int64_t kMaxRows = 192;

  // Each row is made of `segments`.
  Gemm(const Kernels& kernels, const std::vector<Segment>& segments, int64_t columns);

  const Panels& panels() const { return panels_; }

  // Fills the columns of `out` that panels [first, end) give. `out` and `finish` begin at column 0.
  void multiply(const float* const* rows, const float* packed, int64_t first, int64_t end,
                const Block& out, const Finish& finish) const;

 private:
  struct DepthBlock {
    std::vector<Segment> segments;
    int64_t first = 0;
    int64_t depth = 0;
  };

  Panels panels_;
  void (*kernel_)(const PanelProduct&);
  std::vector<DepthBlock> blocks_;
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
