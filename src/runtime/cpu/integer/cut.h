// How an integer matrix product is cut into work for the caches and the threads.
#pragma once

#include <string>

#include "runtime/cpu/integer/kernels/integer_kernels.h"
#include "runtime/cpu/step.h"

namespace pippin::cpu {

struct ProductSizes {
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;  // Of one group, as is the depth.
  int64_t depth = 0;
  int64_t left_bytes = 0;
  int64_t weight_bytes = 0;
};

// A unit of work is one block of rows times one panel.
struct ProductCut {
  struct Unit {
    int64_t group, row, rows, panel, column, columns;
    bool follows_same_rows = false;  // Whether this thread's last unit had them too.
  };

  ProductSizes sizes;
  int tile_rows = 0;
  int64_t width = 0;  // Of every panel but the last.
  int64_t panels = 0;
  int64_t blocks = 0;
  bool rows_outermost = true;  // Whether a block meets every panel before the next block does.
  int64_t tasks = 1;

  int64_t scratch_floats() const { return ceil_div(sizes.rows, blocks) * width; }

  // Calls body(unit, scratch) for each.
  template <class Body>
  void run(const Frame& frame, const Body& body) const {
    frame.split(sizes.groups * blocks * panels, tasks, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t index = begin; index < end; ++index) {
        Unit next = unit(index);
        next.follows_same_rows = index > begin && next.panel > 0 && (rows_outermost || blocks == 1);
        body(next, frame.scratch(thread));
      }
    });
  }

 private:
  Unit unit(int64_t index) const;
};

ProductCut cut_product(const ProductSizes& sizes, const TileShape& tile, int lanes, const Cpu& cpu,
                       int threads);

std::string to_string(const ProductCut& cut);

}  // namespace pippin::cpu
