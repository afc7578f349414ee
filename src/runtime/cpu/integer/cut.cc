#include "runtime/cpu/integer/cut.h"

#include <algorithm>

#include "base/format.h"

namespace pippin::cpu {

ProductCut::Unit ProductCut::unit(int64_t index) const {
  const int64_t block = rows_outermost ? index / panels % blocks : index % blocks;
  const int64_t panel = rows_outermost ? index % panels : index / blocks % panels;
  const int64_t row = sizes.rows * block / blocks, column = panel * width;
  return {.group = sizes.groups == 1 ? 0 : index / (blocks * panels),
          .row = row,
          .rows = sizes.rows * (block + 1) / blocks - row,
          .panel = panel,
          .column = column,
          .columns = std::min(width, sizes.columns - column)};
}

ProductCut cut_product(const ProductSizes& sizes, const TileShape& tile, int lanes, const Cpu& cpu,
                       int threads) {
  ProductCut cut{.sizes = sizes, .tile_rows = tile.rows, .width = int64_t{tile.vectors} * lanes};
  cut.width = std::min(cut.width, round_up(sizes.columns, lanes));
  cut.panels = ceil_div(sizes.columns, cut.width);

  // A block's sums wait in the first-level cache to be scaled, beside its rows.
  const int64_t block_rows = cpu.l1_bytes * 3 / 8 / (std::max<int64_t>(cut.width, 32) * 4);
  cut.blocks = ceil_div(sizes.rows, block_rows);

  // The operand of the inner loop is read again and again, and by every thread.
  const bool weights_fit = sizes.weight_bytes <= cpu.l2_bytes / 2;
  cut.rows_outermost = sizes.left_bytes >= sizes.weight_bytes || (weights_fit && threads == 1) ||
                       cut.panels < threads;
  if (cut.rows_outermost && sizes.rows >= 2 * tile.rows * threads) {
    cut.blocks = round_up(cut.blocks, threads);
  }

  // Reading a weight takes about as long as using it for eight rows, and scaling a sum as long as
  // sixteen steps of depth.
  const int64_t products = sizes.groups * (sizes.rows + 8) * sizes.columns * (sizes.depth + 16);
  cut.tasks = task_count(threads, sizes.groups * cut.blocks * cut.panels, products / (8 * lanes));
  return cut;
}

std::string to_string(const ProductCut& cut) {
  return format_text("tile {}x{}, {} of rows by {}, {} outermost, {}", cut.tile_rows, cut.width,
                     count_of(cut.blocks, "block"), count_of(cut.panels, "panel"),
                     cut.rows_outermost ? "rows" : "panels", count_of(cut.tasks, "task"));
}

}  // namespace pippin::cpu
