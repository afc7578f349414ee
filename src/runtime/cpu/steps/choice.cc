#include "runtime/cpu/steps/choice.h"

#include <algorithm>

#include "base/format.h"

namespace pippin::cpu {
namespace {

using WeightKind = WeightFormat::Kind;

constexpr int64_t kMinDepthBlock = 128;

// Each task reads all of one operand, so it needs a fair part of the other to make that pay.
constexpr int64_t kMinTaskRows = 48;
constexpr int64_t kMinTaskColumns = 128;

// Rows this far apart evict one another, which can halve the speed. They are copied first, if
// there are enough columns to pay for it.
constexpr int64_t kConflictStride = 512;
constexpr int64_t kMinColumnsToCopy = 64;

// A weight this large is held in one form whatever the number of rows, so that plans share it.
constexpr int64_t kLargeWeight = 1 << 20;

// The most depth that is taken at once.
int64_t depth_limit(const Kernels& kernels, const ProductShape& shape, const GemmChoice& choice) {
  constexpr int64_t kStreamedDepth = 1024;  // Deeper sums would lose accuracy.
  const int64_t row_bytes = choice.panels.padded_width(0) * 4;
  const int64_t fitting = std::max(kMinDepthBlock, kernels.cpu.l1_bytes * 3 / 4 / row_bytes);
  if (choice.held.kind == WeightKind::kBalanced) return std::min(fitting, BalancedRow::kMaxDepth);
  // One tile reads each weight once, so nothing need stay in the cache.
  const int64_t one_tile = choice.held.is_narrow() ? NarrowKernels::kMaxRows : choice.tile_rows;
  return shape.rows <= one_tile ? std::max(fitting, kStreamedDepth) : fitting;
}

std::string name_of(const WeightFormat& format) {
  switch (format.kind) {
    case WeightKind::kBalanced: return "f32 paired";
    case WeightKind::kHalves: return "f16";
    case WeightKind::kAffine: return format_text("int{}", format.bits);
    case WeightKind::kPalette: return format_text("palette{}", format.bits);
    default: return "f32";
  }
}

}  // namespace

// Balancing a row costs about as much as multiplying it by two vectors of columns, and pairing
// saves a quarter.
bool is_worth_pairing(const Kernels& kernels, const ProductShape& shape) {
  constexpr int64_t kMinRows = 6, kMinDepth = 48, kMinVectors = 6;
  return kernels.cpu.has_spare_adders && kernels.paired.tile_rows > 0 && shape.depth >= kMinDepth &&
         shape.columns >= kMinVectors * kernels.lanes &&
         (shape.rows >= kMinRows || shape.depth * shape.columns >= kLargeWeight);
}

bool stays_narrow(const Kernels& kernels, const WeightFormat& format, int64_t rows,
                  int64_t elements) {
  constexpr int64_t kMinElements = 8192;  // Fewer stay in the cache as floats.
  constexpr int64_t kMaxBandwidthBoundRows = 32;
  if (!format.is_narrow() || elements < kMinElements) return false;
  if (format.kind == WeightKind::kHalves) {
    return rows <= kMaxBandwidthBoundRows || elements >= kLargeWeight;
  }
  // With very short groups or very many palettes, the parameters outweigh the saving.
  const int64_t parameters = elements / format.group * (format.zeros_vary ? 2 : 1) +
                             format.palettes * round_up(format.entries, kernels.lanes);
  return elements * format.bits / 32 + parameters <= elements * 3 / 4;
}

GemmChoice choose_gemm(const Kernels& kernels, const ProductShape& shape,
                       const WeightFormat& format) {
  const int64_t depth = shape.depth, columns = shape.columns;
  const int64_t width = int64_t{kernels.panel_vectors} * kernels.lanes;
  GemmChoice choice{.held = {.kind = WeightKind::kFloats}, .tile_rows = kernels.tile_rows};
  // A narrow panel is padded to its full width, which must not undo the saving.
  if (stays_narrow(kernels, format, shape.rows, shape.batches * depth * columns) &&
      round_up(columns, width) * format.bits <= round_up(columns, kernels.lanes) * 32) {
    choice.held = format;
    choice.panels = {depth, columns, width, ceil_div(columns, width), kernels.lanes};
  } else if (format.kind != WeightKind::kVariable && is_worth_pairing(kernels, shape)) {
    choice.held.kind = WeightKind::kBalanced;
    choice.panels = Panels::of_vectors(depth, columns, kernels.lanes, kernels.paired.panel_vectors,
                                       kernels.paired.max_panel_vectors);
    choice.tile_rows = kernels.paired.tile_rows;
  } else if (columns * 4 <= kernels.lanes && depth >= kernels.lanes * shape.segments) {
    choice.panels = Panels::by_column(depth, columns);
  } else {
    choice.panels = Panels::for_matrix(kernels, depth, columns);
    // A panel of one vector is bound by its loads, which a few narrower panels avoid.
    const int64_t last = choice.panels.count - 1;
    if (0 < last && last <= 3 && choice.panels.padded_width(last) == kernels.lanes) {
      choice.panels = Panels::of_vectors(depth, columns, kernels.lanes, kernels.panel_vectors - 1,
                                         kernels.max_panel_vectors);
    }
  }

  const int64_t blocks = ceil_div(depth, depth_limit(kernels, shape, choice) / 8 * 8);
  choice.block_depth = round_up(ceil_div(depth, blocks), 8);
  choice.copies_rows = choice.held.kind != WeightKind::kBalanced && shape.rows > 1 &&
                       shape.row_stride % kConflictStride == 0 && shape.row_stride != 0 &&
                       columns >= kMinColumnsToCopy;
  return choice;
}

Grid choose_grid(const Kernels& kernels, int threads, const ProductShape& shape,
                 const Panels& panels) {
  const int64_t batches = shape.batches, rows = shape.rows;
  // A narrow panel writes only one cache line of each row, and is slowed by having many rows.
  const bool is_tall =
      kernels.cpu.l2_bytes >= 1 << 20 && kernels.panel_vectors * kernels.lanes > 16;
  const int64_t block_rows = is_tall ? Grid::kMaxRows : Grid::kMaxRows / 2;
  Grid grid{.down = ceil_div(rows, block_rows)};
  // Each depth block visits a task's results again.
  const int64_t block_floats = kernels.cpu.l2_bytes * 3 / 8 / 4;
  const int64_t block_columns = block_floats / ceil_div(rows, grid.down);
  grid.across = std::min(panels.count, ceil_div(panels.columns, block_columns));

  // Each thread reads all of one operand, so that had better be the smaller.
  grid.rows_first = rows >= panels.columns || panels.count < threads;
  const int64_t limit = grid.rows_first ? rows / kMinTaskRows : panels.columns / kMinTaskColumns;
  // Reading a weight takes about as long as using it for four rows.
  const int64_t cycles = batches * (rows + 4) * panels.size() / (2 * kernels.lanes);
  const int64_t wanted = task_count(threads, batches * std::max<int64_t>(limit, threads), cycles);
  int64_t& cut = grid.rows_first ? grid.down : grid.across;
  if (wanted > batches) {
    const int64_t other = grid.rows_first ? grid.across : grid.down;
    cut = round_up(std::max(cut, ceil_div(wanted, batches * other)), threads);
    cut = std::min(cut, grid.rows_first ? rows : panels.count);
  }
  return grid;
}

AttentionChoice choose_attention(int threads, int64_t heads, int64_t queries) {
  const int64_t blocks = ceil_div(queries, AttentionChoice::kMaxQueries);
  return {heads % threads == 0 ? blocks : std::min(round_up(blocks, threads), queries)};
}

std::string to_string(const AttentionChoice& choice) {
  return format_text("{} of queries, {} keys at a time", count_of(choice.query_blocks, "block"),
                     AttentionChoice::kKeyBlock);
}

std::string to_string(const GemmChoice& choice) {
  return format_text("{}, tile {}x{}, depth {}{}", name_of(choice.held), choice.tile_rows,
                     choice.panels.padded_width(0),
                     std::min(choice.block_depth, choice.panels.depth),
                     choice.copies_rows ? " copied" : "");
}

std::string to_string(const Grid& grid) {
  return format_text("grid {}x{}", grid.down, grid.across);
}

}  // namespace pippin::cpu
