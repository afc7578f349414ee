// Weights packed without being widened.
#pragma once

#include "runtime/cpu/steps/choice.h"

namespace pippin::cpu {

// The format in which the weight of a product comes. It is floats if no narrow panel can hold it.
WeightFormat weight_format(const Planner& planner, Value weight, const ProductShape& shape,
                           const WeightLayout& layout);

// Where the parts of one narrow matrix lie, in floats. Each panel's parameters follow its codes,
// and the palettes follow the last panel.
struct NarrowLayout {
  WeightFormat format;
  int64_t width = 0;
  int64_t groups = 0;
  int64_t scales = 0, zeros = 0;  // In a panel.
  int64_t panel_size = 0;
  int64_t palettes = 0, palette_size = 0;
  int64_t size = 0;

  explicit NarrowLayout(const GemmChoice& choice);

  NarrowPanel panel(const float* matrix, int64_t index) const;
  // Where the word that holds a row of a panel begins.
  int64_t offset(int64_t panel, int64_t row) const {
    return panel * panel_size + row * format.bits / 32 * width;
  }
};

const NarrowKernels& narrow_kernels(const Kernels& kernels, const WeightFormat& format);

// As [batches, NarrowLayout::size].
View pack_narrow(Planner& planner, Value weight, const GemmChoice& choice,
                 const WeightLayout& layout);

}  // namespace pippin::cpu
