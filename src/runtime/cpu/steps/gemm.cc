#include "runtime/cpu/steps/gemm.h"

#include <algorithm>

namespace pippin::cpu {

Gemm::Gemm(const Kernels& kernels, const std::vector<Segment>& segments, const GemmChoice& choice)
    : kernels_(&kernels), choice_(choice), balanced_(choice), narrow_(choice) {
  if (choice.copies_rows) copy_pitch_ = conflict_free_pitch(choice.block_depth);
  int64_t done = 0;
  for (Segment rest : segments) {
    while (rest.length > 0) {
      if (done % choice.block_depth == 0) blocks_.push_back({.first = done});
      DepthBlock& block = blocks_.back();
      const int64_t length = std::min(rest.length, choice.block_depth - block.depth);
      block.segments.push_back({rest.offset, length});
      block.depth += length;
      done += length;
      rest = {rest.offset + length, rest.length - length};
    }
  }
}

// The rows come first, and then a widened block of a panel.
int64_t Gemm::scratch_floats(int64_t rows) const {
  if (choice_.held.kind == WeightFormat::Kind::kBalanced) return rows * kBalancedRowFloats;
  const bool widens = choice_.held.is_narrow() && rows > NarrowKernels::kMaxRows;
  return rows * copy_pitch_ + (widens ? choice_.block_depth * panels().width : 0);
}

void Gemm::multiply(const float* const* rows, const float* packed, int64_t first, int64_t end,
                    const Block& out, const Finish& finish, float* scratch) const {
  const Task task{rows, packed, first, end, out, finish, scratch};
  for (const DepthBlock& block : blocks_) {
    if (choice_.held.kind == WeightFormat::Kind::kBalanced) {
      multiply_balanced_block(task, block);
    } else {
      multiply_block(task, block);
    }
  }
}

void Gemm::multiply_block(const Task& task, const DepthBlock& block) const {
  const float* copies[kMaxRows];
  const Segment whole{0, block.depth};
  if (choice_.copies_rows) copy_rows(task, block, copies);
  const auto kernel =
      panels().lanes < kernels_->lanes ? kernels_->multiply_column : kernels_->multiply_panel;
  for (int64_t panel = task.first; panel < task.end; ++panel) {
    PanelProduct product{.rows = choice_.copies_rows ? copies : task.rows,
                         .segments = choice_.copies_rows ? std::span(&whole, 1) : block.segments,
                         .next = next_weights(task, block, panel),
                         .out = output(task, panel),
                         .finish = finish_of(task, block, panel)};
    if (choice_.held.is_narrow()) {
      multiply_narrow(task, block, panel, product);
    } else {
      product.panel = task.packed + panels().offset(panel, block.first);
      kernel(product);
    }
  }
}

void Gemm::multiply_narrow(const Task& task, const DepthBlock& block, int64_t panel,
                           PanelProduct product) const {
  const NarrowKernels& kernels = narrow_kernels(*kernels_, choice_.held);
  const NarrowPanel codes = narrow_.panel(task.packed, panel);
  if (task.out.rows <= NarrowKernels::kMaxRows)
    return kernels.multiply(codes, block.first, product);
  const int64_t width = panels().padded_width(panel);
  float* wide = task.scratch + task.out.rows * copy_pitch_;
  kernels.widen(codes, block.first, {wide, width, block.depth, width});
  product.panel = wide;
  kernels_->multiply_panel(product);
}

void Gemm::multiply_balanced_block(const Task& task, const DepthBlock& block) const {
  auto* rows = reinterpret_cast<BalancedRow*>(task.scratch);
  const bool are_ordinary =
      kernels_->paired.balance_rows(task.rows, task.out.rows, block.segments,
                                    task.packed + balanced_.factors + block.first, rows);
  const bool pairs = are_ordinary && task.packed[balanced_.is_dense] == 1;
  const float* pair_sums = task.packed + balanced_.pair_sums +
                           block.first / choice_.block_depth * balanced_.padded_columns;
  for (int64_t panel = task.first; panel < task.end; ++panel) {
    const int64_t column = panels().first_column(panel);
    kernels_->paired.multiply({.rows = rows,
                               .depth = block.depth,
                               .panel = task.packed + panels().offset(panel, block.first),
                               .next = next_weights(task, block, panel),
                               .scales = task.packed + balanced_.scales + column,
                               .pair_sums = pairs ? pair_sums + column : nullptr,
                               .out = output(task, panel),
                               .finish = finish_of(task, block, panel)});
  }
}

void Gemm::copy_rows(const Task& task, const DepthBlock& block, const float** copies) const {
  for (int64_t row = 0; row < task.out.rows; ++row) {
    float* next = task.scratch + row * copy_pitch_;
    copies[row] = next;
    for (const Segment& segment : block.segments) {
      next = std::copy_n(task.rows[row] + segment.offset, segment.length, next);
    }
  }
}

// What is read next: the next panel, else the next depth block, else the next task's panels.
const float* Gemm::next_weights(const Task& task, const DepthBlock& block, int64_t panel) const {
  const auto at = [&](int64_t index, int64_t row) {
    return task.packed +
           (choice_.held.is_narrow() ? narrow_.offset(index, row) : panels().offset(index, row));
  };
  if (panel + 1 < task.end) return at(panel + 1, block.first);
  if (&block != &blocks_.back()) return at(task.first, block.first + block.depth);
  return at(task.end < panels().count ? task.end : 0, 0);
}

Block Gemm::output(const Task& task, int64_t panel) const {
  return {task.out.data + panels().first_column(panel), task.out.stride, task.out.rows,
          panels().columns_in(panel)};
}

// The first block adds the bias and the addend, and the last one clamps.
Finish Gemm::finish_of(const Task& task, const DepthBlock& block, int64_t panel) const {
  Finish finish = task.finish.at(0, panels().first_column(panel));
  if (block.first > 0) {
    finish.bias = nullptr;
    finish.addend = output(task, panel).as_rows();
  }
  if (&block != &blocks_.back()) {
    finish.low = -kInfinity;
    finish.high = kInfinity;
  }
  return finish;
}

PackedGemm pack_for_gemm(Planner& planner, Value weight, const WeightLayout& layout,
                         const std::vector<Segment>& segments, const ProductShape& shape) {
  WeightFormat format = weight_format(planner, weight, shape, layout);
  // For one run a weight is as good as variable: balancing it would take longer than it saves.
  if (planner.is_for_one_run() && !stays_narrow(planner.kernels(), format, shape.rows,
                                                shape.batches * shape.depth * shape.columns)) {
    format = {};
  }
  const GemmChoice choice = choose_gemm(planner.kernels(), shape, format);
  const Gemm gemm(planner.kernels(), segments, choice);
  if (choice.held.is_narrow()) return {gemm, pack_narrow(planner, weight, choice, layout)};
  if (choice.held.kind == WeightFormat::Kind::kBalanced) {
    return {gemm, pack_balanced(planner, weight, choice, layout)};
  }
  return {gemm, pack_weight(planner, weight, choice.panels, layout)};
}

void run_product(Planner& planner, const Product& product, const Epilogue& epilogue, Step& step) {
  const int64_t batches = product.left_batches.count(), rows = product.left_rows.count();
  const Grid grid = choose_grid(planner.kernels(), planner.threads(),
                                {.batches = batches, .rows = rows}, product.gemm.panels());
  step.choice = to_string(product.gemm.choice()) + ", " + to_string(grid);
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
