// Weights packed for the paired kernels.
#pragma once

#include "runtime/cpu/steps/choice.h"

namespace pippin::cpu {

// Where the parts of one balanced matrix begin, in floats. Its panels come first. Each of their
// rows has been divided by a factor, which multiplies the left operand instead, and each column by
// a scale.
struct BalancedLayout {
  int64_t padded_columns;
  int64_t factors;
  int64_t scales;
  int64_t pair_sums;  // [depth block][padded columns]
  int64_t is_dense;   // One float. Unless it is 1, no terms may be paired.
  int64_t size;

  explicit BalancedLayout(const GemmChoice& choice);
};

// As [batches, BalancedLayout::size].
View pack_balanced(Planner& planner, Value weight, const GemmChoice& choice,
                   const WeightLayout& layout);

}  // namespace pippin::cpu
