// Runs an element-wise kernel over views whose innermost elements are adjacent.
#pragma once

#include <algorithm>

#include "runtime/cpu/planner.h"
#include "runtime/cpu/steps/blocks.h"

namespace pippin::cpu {

// The first view is the result, which decides the order.
inline bool have_adjacent_columns(const std::vector<View>& views) {
  const Loops loops(views, views[0].order(), 2);
  return loops.sizes.back() == 1 ||
         std::ranges::all_of(loops.strides, [](const Ints& list) { return list.back() == 1; });
}

// One part of each view.
struct ByteBlock {
  const Frame& frame;
  const BlockOperand* operands;
  BlockPlace at;

  template <class Rows, class T>
  Rows rows(int index) const {
    return {operands[index].address<T>(frame, at), operands[index].row_stride};
  }
  template <class Result, class T>
  Result result() const {
    return {operands[0].address<T>(frame, at), operands[0].row_stride, at.rows, at.columns};
  }
};

// These kernels read each byte once and fast, so a part is as large as the threads allow.
template <class Body>
void run_byte_blocks(Planner& planner, const std::vector<View>& views, Step& step, Body body) {
  const Loops loops(views, views[0].order(), 2);
  std::vector<BlockOperand> operands;
  for (int i = 0; i < views.size(); ++i) {
    operands.emplace_back(loops, i, views[i]);
    step.use(views[i]);
  }
  const int64_t rows = loops.sizes.end()[-2], columns = loops.sizes.back();
  const int64_t size = views[0].size(), outer = size / (rows * columns);
  const int64_t tasks = planner.tasks(size / 64, size / 6);
  const int64_t down = std::min(rows, ceil_div(tasks, outer));
  const int64_t across = std::min(ceil_div(columns, 64), ceil_div(tasks, outer * down));
  step.flops = size;
  step.run = [=](const Frame& frame) {
    const auto column_at = [&](int64_t part) {
      return std::min(columns, ceil_div(columns, 64) * part / across * 64);
    };
    frame.split(outer * down * across, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t band = unit / across % down, row = rows * band / down;
        const int64_t column = column_at(unit % across);
        body(ByteBlock{frame,
                       operands.data(),
                       {unit / across / down, row, column, rows * (band + 1) / down - row,
                        column_at(unit % across + 1) - column}});
      }
    });
  };
}

}  // namespace pippin::cpu
