// The right operand of a matrix product, packed for the microkernel.
#pragma once

#include <algorithm>

#include "runtime/cpu/planner.h"

namespace pippin::cpu {

// A [depth, columns] matrix as strips of columns, each stored row by row. The layout depends on
// nothing but these sizes and the processor, so plans for different inputs share it.
struct Panels {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t width = 0;  // Of every panel but the last.
  int64_t count = 0;
  int64_t lanes = 0;  // The last panel is padded with zeros to a multiple of this.

  static Panels for_matrix(const Kernels& kernels, int64_t depth, int64_t columns);
  // Of `vectors` each, but up to `max_vectors` in the last.
  static Panels of_vectors(int64_t depth, int64_t columns, int64_t lanes, int64_t vectors,
                           int64_t max_vectors);
  // A panel for each column, which suits a matrix too narrow to fill a vector.
  static Panels by_column(int64_t depth, int64_t columns) {
    return {depth, columns, 1, columns, 1};
  }

  int64_t first_column(int64_t panel) const { return panel < count ? panel * width : columns; }
  int64_t columns_in(int64_t panel) const { return first_column(panel + 1) - panel * width; }
  int64_t padded_width(int64_t panel) const {
    return panel + 1 < count ? width : round_up(columns_in(panel), lanes);
  }
  int64_t offset(int64_t panel, int64_t row = 0) const {
    return panel * width * depth + row * padded_width(panel);
  }
  int64_t size() const { return depth * round_up(columns, lanes); }
};

// Packs one panel from `columns`, whose rows are that panel's columns.
void pack_columns(const Kernels& kernels, const Panels& panels, int64_t panel, Rows columns,
                  float* out);

// Adds a step that packs [batch..., depth, columns] as [batch..., panels.size()].
View pack_operand(Planner& planner, const View& matrices, const Panels& panels);

// Adds a step that multiplies each row of one packed matrix by its factor.
View scale_depth(Planner& planner, const View& packed, const Panels& panels, const View& factors);

// How a weight is stored: [batches][columns][depth], or [batches][depth][columns]. The last axis is
// [channel][tap], and is packed as [tap][channel].
struct WeightLayout {
  int64_t batches = 1;
  bool depth_first = false;
  int64_t taps = 1;
};

// As [batches, panels.size()]. A constant is packed now, and anything else by a step.
View pack_weight(Planner& planner, Value weight, const Panels& panels, const WeightLayout& layout);

// Packs a constant as floats, each batch `batch_size` after the one before.
void pack_floats(Planner& planner, const StoredWeight& weight, const Panels& panels,
                 const WeightLayout& layout, float* out, int64_t batch_size);

// Packs one panel of a weight whose rows, from `first_row` on, are the columns. They are widened to
// f32, and their taps are moved first. `buffer` is used as needed.
void pack_weight_columns(const Kernels& kernels, const StoredWeight& weight, int64_t first_row,
                         int64_t taps, const Panels& panels, int64_t panel,
                         std::vector<float>& buffer, float* out);

}  // namespace pippin::cpu
