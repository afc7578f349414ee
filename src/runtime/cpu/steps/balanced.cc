#include "runtime/cpu/steps/balanced.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace pippin::cpu {
namespace {

class Balancer {
 public:
  Balancer(Planner& planner, const GemmChoice& choice, float* matrix)
      : kernels_(planner.kernels()),
        pool_(planner.pool()),
        panels_(choice.panels),
        block_depth_(choice.block_depth),
        layout_(choice),
        matrix_(matrix) {}

  void run() {
    std::fill_n(matrix_ + layout_.scales, layout_.padded_columns, 1.0f);
    const bool is_finite = choose_factors(measure_rows());
    std::atomic<int64_t> most_small = 0;
    pool_.parallel_for(panels_.count, [&](int64_t panel, int) {
      const int64_t small = finish_panel(panel);
      for (int64_t seen = most_small; seen < small;) most_small.compare_exchange_weak(seen, small);
    });
    // A paired sum's error follows the largest input, whether or not its weight is zero. That is no
    // worse than usual if most inputs count in every sum, but would drown a filter bank's weak
    // bands.
    const int64_t dead = std::count(inverses_.begin(), inverses_.end(), 0.0f);
    const bool is_dense = 3 * (most_small - dead) <= panels_.depth - dead;
    matrix_[layout_.is_dense] = is_finite && is_dense ? 1 : 0;
  }

 private:
  Block block_of(int64_t panel) const {
    const int64_t width = panels_.padded_width(panel);
    return {matrix_ + panels_.offset(panel), width, panels_.depth, width};
  }
  float* scales_of(int64_t panel) const {
    return matrix_ + layout_.scales + panels_.first_column(panel);
  }

  // The sum of each row's magnitudes, once the columns are balanced.
  Floats measure_rows() const {
    Floats sums(panels_.count * panels_.depth);
    pool_.parallel_for(panels_.count, [&](int64_t panel, int) {
      kernels_.paired.balance_columns(block_of(panel), scales_of(panel));
      kernels_.paired.sum_row_magnitudes(block_of(panel), sums.data() + panel * panels_.depth);
    });
    Floats totals(panels_.depth);
    kernels_.sum.columns({sums.data(), panels_.depth}, panels_.count, panels_.depth, 1,
                         totals.data());
    return totals;
  }

  // Powers of two up to 1, or 0 for a row of zeros. Returns whether every weight is finite.
  bool choose_factors(const Floats& sums) {
    const bool is_finite = std::ranges::all_of(sums, [](float sum) { return std::isfinite(sum); });
    const float largest = std::ranges::max(sums);
    float* factors = matrix_ + layout_.factors;
    for (const float sum : sums) {
      float factor = is_finite && sum == 0 ? 0 : 1;
      if (is_finite && sum > 0) {
        factor = std::ldexp(1.0f, std::ilogb(std::max(1.414f * sum / largest, 0x1p-60f)));
      }
      *factors++ = factor;
      inverses_.push_back(factor == 0 ? 0 : 1 / factor);
    }
    return is_finite;
  }

  // Returns the most small elements in any column.
  int64_t finish_panel(int64_t panel) const {
    const Block block = block_of(panel);
    kernels_.binary(BinaryKind::kMul)(block.as_rows(), {inverses_.data(), 1, true}, block);
    kernels_.paired.balance_columns(block, scales_of(panel));
    float* sums = matrix_ + layout_.pair_sums + panels_.first_column(panel);
    for (int64_t first = 0; first < block.rows; first += block_depth_) {
      kernels_.paired.arrange_pairs({block.data + first * block.stride, block.stride,
                                     std::min(block_depth_, block.rows - first), block.columns},
                                    sums + first / block_depth_ * layout_.padded_columns);
    }
    return kernels_.paired.most_small_elements(block);
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  Panels panels_;
  int64_t block_depth_;
  BalancedLayout layout_;
  float* matrix_;
  Floats inverses_;  // Of the factors.
};

}  // namespace

BalancedLayout::BalancedLayout(const GemmChoice& choice)
    : padded_columns(round_up(choice.panels.columns, choice.panels.lanes)),
      factors(choice.panels.size()),
      scales(factors + round_up(choice.panels.depth, 16)),
      pair_sums(scales + padded_columns),
      is_dense(pair_sums + ceil_div(choice.panels.depth, choice.block_depth) * padded_columns),
      size(round_up(is_dense + 1, 16)) {}

View pack_balanced(Planner& planner, Value weight, const GemmChoice& choice,
                   const WeightLayout& layout) {
  const Ints recipe = {choice.panels.depth, choice.panels.columns, choice.block_depth,
                       layout.depth_first, layout.taps};
  return planner.weight_from_stored(
      weight, "balanced", recipe, [&](const StoredWeight& stored, WeightCache& cache) {
        const int64_t size = BalancedLayout(choice).size;
        const Tensor result = cache.allocate(layout.batches * size);
        float* packed = result.mutable_data<float>().data();
        pack_floats(planner, stored, choice.panels, layout, packed, size);
        for (int64_t batch = 0; batch < layout.batches; ++batch) {
          Balancer(planner, choice, packed + batch * size).run();
        }
        return result.reshaped({layout.batches, size});
      });
}

}  // namespace pippin::cpu
