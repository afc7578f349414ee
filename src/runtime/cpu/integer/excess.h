// AVX2 multiplies bytes fastest with an instruction that adds two neighbouring products in 16 bits.
// That cannot saturate if the two weights add up to at most 128 in magnitude, as nearly all pairs
// do. The rest are packed smaller, and what they lost, their *excess*, is multiplied one by one.
#pragma once

#include <optional>
#include <vector>

#include "runtime/cpu/integer/code_panels.h"

namespace pippin::cpu {

struct Excess {
  uint16_t segment;
  uint16_t position;  // In the segment.
  int16_t column;     // In the panel.
  int16_t amount;
};

// Shrinks the pairs of one column that need it, and appends their excess.
void remove_excess(int8_t* codes, const Ints& lengths, int64_t column, std::vector<Excess>& found);

// The excess of each panel. Nothing if there is so much that the slower instruction is faster.
std::optional<View> list_excess(Planner& planner, Value value, bool depth_first,
                                const IntegerWeight& weight, const CodePanels& panels);

// Adds what a product lacks. `panel` is counted through all groups.
void add_excess(const int32_t* list, int64_t panel, const CodeProduct& product, int64_t lanes);

}  // namespace pippin::cpu
