// A weight with a scale for each run of its depth, packed for a `RunKernel`. Four-bit codes stay
// so.
#pragma once

#include <optional>

#include "runtime/cpu/integer/kernels/integer_kernels.h"
#include "runtime/cpu/integer/weights.h"
#include "runtime/cpu/planner.h"

namespace pippin::cpu {

// The panels, which `RunProduct` describes, are followed by the sum of each column.
struct RunPanels {
  const RunKernel* kernel = nullptr;
  int64_t columns = 0;
  int64_t lanes = 0;
  int64_t run_length = 0;
  int64_t run_count = 0;
  int64_t code_bytes = 0;  // Of one run of one column.
  bool has_offsets = false;

  // Nothing if the weight's blocks cannot be cut into runs.
  static std::optional<RunPanels> of(const IntegerKernels& kernels, const IntegerWeight& weight);

  int64_t width() const { return lanes * kernel->tile.vectors; }
  int64_t run_bytes() const { return code_bytes + (has_offsets ? 8 : 4); }
  int64_t panel_at(int64_t column) const { return column * run_count * run_bytes(); }
  int64_t totals_at(int64_t column) const {
    return panel_at(round_up(columns, lanes)) + 4 * column;
  }
  int64_t bytes() const { return totals_at(round_up(columns, lanes)); }
};

View pack_run_panels(Planner& planner, Value value, bool depth_first, const IntegerWeight& weight,
                     const RunPanels& panels);

}  // namespace pippin::cpu
