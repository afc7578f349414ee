#include "runtime/cpu/steps/gemm.h"

#include <algorithm>

namespace pippin::cpu {
namespace {

constexpr int64_t kPanelBlockFloats = 6144;  // 24 kB of a panel at a time.
constexpr int64_t kMinDepthBlock = 128;
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockFloats = 49152;  // Of the result, which each depth block visits again.

// Each task reads all of one operand, so it needs a fair part of the other to make that pay.
constexpr int64_t kMinTaskRows = 48;
constexpr int64_t kMinTaskColumns = 128;

// Rows this far apart evict one another, which can halve the speed. They are copied first, if
// there are enough columns to pay for it.
constexpr int64_t kConflictStride = 512;
constexpr int64_t kMinColumnsToCopy = 64;

// How one product is cut into tasks.
struct Grid {
  int64_t down = 1;
  int64_t across = 1;
  bool rows_first = true;  // Whether neighbouring tasks, and so each thread, share rows or columns.
};

Grid choose_grid(const Planner& planner, int64_t batches, int64_t rows, const Panels& panels) {
  Grid grid{.down = ceil_div(rows, kBlockRows)};
  const int64_t block_columns = kBlockFloats / ceil_div(rows, grid.down);
  grid.across = std::min(panels.count, ceil_div(panels.columns, block_columns));

  // Each thread reads all of one operand, so that had better be the smaller.
  grid.rows_first = rows >= panels.columns || panels.count < planner.threads();
  const int64_t limit = grid.rows_first ? rows / kMinTaskRows : panels.columns / kMinTaskColumns;
  // Reading a weight takes about as long as using it for four rows.
  const int64_t cycles = batches * (rows + 4) * panels.size() / (2 * planner.kernels().lanes);
  const int64_t wanted =
      planner.tasks(batches * std::max<int64_t>(limit, planner.threads()), cycles);
  int64_t& cut = grid.rows_first ? grid.down : grid.across;
  if (wanted > batches) {
    const int64_t other = grid.rows_first ? grid.across : grid.down;
    cut = round_up(std::max(cut, ceil_div(wanted, batches * other)), planner.threads());
    cut = std::min(cut, grid.rows_first ? rows : panels.count);
  }
  return grid;
}

}  // namespace

Gemm::Gemm(const Kernels& kernels, const std::vector<Segment>& segments, int64_t row_stride,
           int64_t columns) {
  int64_t depth = 0;
  for (const Segment& segment : segments) depth += segment.length;
  const bool is_narrow = columns * 4 <= kernels.lanes && depth >= kernels.lanes * segments.size();
  panels_ =
      is_narrow ? Panels::by_column(depth, columns) : Panels::for_matrix(kernels, depth, columns);
  kernel_ = is_narrow ? kernels.multiply_column : kernels.multiply_panel;

  const int64_t limit = std::max(kMinDepthBlock, kPanelBlockFloats / panels_.padded_width(0));
  const int64_t block_depth = round_up(ceil_div(depth, ceil_div(depth, limit)), 8);
  if (row_stride % kConflictStride == 0 && row_stride != 0 && columns >= kMinColumnsToCopy) {
    copy_pitch_ = conflict_free_pitch(block_depth);
  }
  int64_t done = 0;
  for (Segment rest : segments) {
    while (rest.length > 0) {
      if (done % block_depth == 0) blocks_.push_back({.first = done});
      DepthBlock& block = blocks_.back();
      const int64_t length = std::min(rest.length, block_depth - block.depth);
      block.segments.push_back({rest.offset, length});
      block.depth += length;
      done += length;
      rest = {rest.offset + length, rest.length - length};
    }
  }
}

void Gemm::copy_rows(const DepthBlock& block, const float* const* rows, int64_t count,
                     float* to) const {
  for (int64_t row = 0; row < count; ++row) {
    float* next = to + row * copy_pitch_;
    for (const Segment& segment : block.segments) {
      next = std::copy_n(rows[row] + segment.offset, segment.length, next);
    }
  }
}

void Gemm::multiply(const float* const* rows, const float* packed, int64_t first, int64_t end,
                    const Block& out, const Finish& finish, float* scratch) const {
  const bool copies = copy_pitch_ > 0 && scratch && out.rows > 1;
  const float* copied_rows[kMaxRows];
  for (int64_t row = 0; copies && row < out.rows; ++row) {
    copied_rows[row] = scratch + row * copy_pitch_;
  }
  for (const DepthBlock& block : blocks_) {
    const Segment copied{0, block.depth};
    if (copies) copy_rows(block, rows, out.rows, scratch);
    const bool is_last = &block == &blocks_.back();
    for (int64_t panel = first; panel < end; ++panel) {
      const int64_t column = panels_.first_column(panel);
      const int64_t next = panel + 1 < end       ? panels_.offset(panel + 1, block.first)
                           : !is_last            ? panels_.offset(first, block.first + block.depth)
                           : end < panels_.count ? panels_.offset(end)
                                                 : 0;
      PanelProduct product{copies ? copied_rows : rows,
                           copies ? std::span(&copied, 1) : block.segments,
                           packed + panels_.offset(panel, block.first),
                           packed + next,
                           {out.data + column, out.stride, out.rows, panels_.columns_in(panel)},
                           finish.at(0, column)};
      if (block.first > 0)
        product.finish.bias = nullptr, product.finish.addend = product.out.as_rows();
      if (!is_last) product.finish.low = -kInfinity, product.finish.high = kInfinity;
      kernel_(product);
    }
  }
}

void run_product(Planner& planner, const Product& product, const Epilogue& epilogue, Step& step) {
  const int64_t batches = product.left_batches.count(), rows = product.left_rows.count();
  const Grid grid = choose_grid(planner, batches, rows, product.gemm.panels());
  const int64_t units = batches * grid.down * grid.across;
  step.flops = 2 * batches * rows * product.gemm.panels().depth * product.gemm.panels().columns;
  const int64_t tasks = step.flops < 100'000 && grid.down * grid.across == 1 ? 1 : units;
  step.scratch_floats = product.gemm.scratch_floats(ceil_div(rows, grid.down));
  step.use(product.left);
  step.use(product.packed);

  step.run = [=](const Frame& frame) {
    const Panels& panels = product.gemm.panels();
    const Finish finish = epilogue.finish(frame);
    frame.split(units, tasks, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t batch = unit / (grid.down * grid.across);
        const int64_t down = (grid.rows_first ? unit / grid.across : unit) % grid.down;
        const int64_t across = (grid.rows_first ? unit : unit / grid.down) % grid.across;
        const int64_t first_row = rows * down / grid.down;
        const int64_t count = rows * (down + 1) / grid.down - first_row;
        const int64_t first_panel = panels.count * across / grid.across;
        const int64_t end_panel = panels.count * (across + 1) / grid.across;

        const float* left[Gemm::kMaxRows];
        product.left_rows.addresses(
            frame.at(product.left.ref()) + product.left_batches.offset(batch), first_row, count,
            left);
        const int64_t row = first_row + (product.side_by_side ? 0 : batch * rows);
        const int64_t column = product.side_by_side ? batch * panels.columns : 0;
        Block out = epilogue.output(frame, row, count);
        out.data += column;
        product.gemm.multiply(
            left, frame.at(product.packed.ref()) + product.packed_batches.offset(batch),
            first_panel, end_panel, out, finish.at(row, column), frame.scratch(thread));

        const int64_t skipped = panels.first_column(first_panel);
        epilogue.apply(
            frame,
            {out.data + skipped, out.stride, count, panels.first_column(end_panel) - skipped}, row,
            column + skipped);
      }
    });
  };
}

}  // namespace pippin::cpu
