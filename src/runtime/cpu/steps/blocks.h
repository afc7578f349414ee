// Cuts the loops of an element-wise step into blocks that fit in the first-level cache. The two
// innermost loops are a block's rows and columns.
#pragma once

#include <algorithm>

#include "runtime/cpu/step.h"

namespace pippin::cpu {

struct BlockPlace {
  int64_t outer;  // Over the other loops.
  int64_t row, column;
  int64_t rows, columns;
};

class Blocks {
 public:
  static constexpr int64_t kElements = 2048;

  explicit Blocks(const Loops& loops, int64_t max_columns = kElements)
      : rows_(loops.sizes[loops.count() - 2]),
        columns_(loops.sizes.back()),
        block_columns_(std::min(columns_, max_columns)),
        block_rows_(std::min(rows_, kElements / block_columns_)),
        across_(ceil_div(columns_, block_columns_)),
        down_(ceil_div(rows_, block_rows_)),
        count_(element_count(loops.sizes) / (rows_ * columns_) * across_ * down_) {}

  int64_t count() const { return count_; }

  template <class Body>
  void visit(const Frame& frame, int64_t tasks, const Body& body) const {
    frame.split(count_, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t row = block / across_ % down_ * block_rows_;
        const int64_t column = block % across_ * block_columns_;
        body(BlockPlace{block / across_ / down_, row, column, std::min(block_rows_, rows_ - row),
                        std::min(block_columns_, columns_ - column)});
      }
    });
  }

 private:
  int64_t rows_, columns_;
  int64_t block_columns_, block_rows_;
  int64_t across_, down_;
  int64_t count_;
};

// Finds a block in one of the views that the loops were made from.
struct BlockOperand {
  Ref ref;
  int64_t element_size = 0;
  Walk outer;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  BlockOperand() = default;
  BlockOperand(const Loops& loops, int index, const View& view)
      : ref(view.ref()),
        element_size(size_of(view.dtype)),
        outer(outer_walk(loops, index, 2)),
        row_stride(loops.strides[index][loops.count() - 2]),
        column_stride(loops.strides[index].back()) {}

  template <class T>
  T* address(const Frame& frame, const BlockPlace& at) const {
    const int64_t offset = outer.offset(at.outer) + at.row * row_stride + at.column * column_stride;
    return frame.at<T>({ref.buffer, ref.byte_offset + offset * element_size});
  }
};

}  // namespace pippin::cpu
