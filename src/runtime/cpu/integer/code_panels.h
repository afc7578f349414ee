// A weight with one scale for each output channel, packed as int8 for a `CodeKernel`.
#pragma once

#include "runtime/cpu/integer/kernels/integer_kernels.h"
#include "runtime/cpu/integer/weights.h"
#include "runtime/cpu/planner.h"

namespace pippin::cpu {

// Each group of a convolution has its panels, and then the three lists below. If the weight has
// offsets, its panels are followed by a column of ones, which adds up each row.
struct CodePanels {
  const CodeKernel* kernel = nullptr;
  bool lacks_excess = false;  // See excess.h.
  int64_t groups = 1;
  int64_t columns = 0;  // Of one group.
  int64_t lanes = 0;
  int64_t width = 0;

  Ints lengths;  // Of the segments of a row. Each is padded to whole groups.
  int64_t padded_depth = 0;
  bool has_offsets = false;

  CodePanels(const IntegerKernels& kernels, const CodeKernel& kernel, const IntegerWeight& weight,
             int64_t groups, Ints lengths);

  int64_t count() const { return ceil_div(columns, width); }  // In a group.
  Ints recipe(bool depth_first) const;

  // In bytes, from the start of a group. Each list has four bytes for every padded column.
  int64_t padded_columns() const { return round_up(columns, lanes) + (has_offsets ? lanes : 0); }
  int64_t panel_at(int64_t column) const { return column * padded_depth; }
  int64_t ones_column() const { return round_up(columns, lanes); }
  int64_t sums_at(int64_t column) const { return panel_at(padded_columns()) + 4 * column; }
  int64_t scales_at(int64_t column) const { return sums_at(padded_columns() + column); }
  int64_t offsets_at(int64_t column) const { return sums_at(2 * padded_columns() + column); }
  int64_t group_bytes() const { return round_up(sums_at(3 * padded_columns()), 64); }
};

View pack_code_panels(Planner& planner, Value value, bool depth_first, const IntegerWeight& weight,
                      const CodePanels& panels);

}  // namespace pippin::cpu
