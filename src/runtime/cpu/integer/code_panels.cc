#include "runtime/cpu/integer/code_panels.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/cpu/integer/excess.h"

namespace pippin::cpu {
namespace {

// Spreads one column through a panel, whose rows of groups are `pitch` bytes apart.
template <int kGroup>
void spread_column(const int8_t* codes, const Ints& lengths, int64_t pitch, std::byte* to) {
  for (const int64_t length : lengths) {
    int64_t k = 0;
    for (; k + kGroup <= length; k += kGroup, to += pitch) std::memcpy(to, codes + k, kGroup);
    if (k < length) std::memcpy(std::exchange(to, to + pitch), codes + k, length - k);
    codes += length;
  }
}

// Eight at a time, each plus 128 so that none borrows from its neighbour.
int32_t sum_of_codes(const int8_t* codes, int64_t count) {
  constexpr uint64_t kEvenBytes = 0x00FF00FF00FF00FF, kEachPair = 0x0001000100010001;
  int64_t sum = 0, i = 0;
  for (; i + 8 <= count; i += 8) {
    uint64_t word = 0;
    std::memcpy(&word, codes + i, sizeof word);
    word ^= 0x8080808080808080;
    sum += static_cast<int64_t>(((word & kEvenBytes) + (word >> 8 & kEvenBytes)) * kEachPair >> 48);
  }
  return static_cast<int32_t>(std::accumulate(codes + i, codes + count, sum - 128 * i));
}

// `codes` has `count` columns, which begin a panel at `first`.
void pack_code_panel(const CodePanels& panels, int8_t* codes, int64_t depth, int64_t first,
                     int64_t count, std::byte* group) {
  const int64_t width = round_up(count, panels.lanes);
  std::byte* panel = group + panels.panel_at(first);
  std::memset(panel, 0, width * panels.padded_depth);
  const int64_t group_size = panels.kernel->tile.group;
  const auto spread = group_size == 2   ? spread_column<2>
                      : group_size == 4 ? spread_column<4>
                                        : spread_column<8>;
  std::vector<Excess> excess;
  auto* sums = reinterpret_cast<int32_t*>(group + panels.sums_at(first));
  for (int64_t c = 0; c < count; ++c, codes += depth) {
    sums[c] = sum_of_codes(codes, depth);
    if (panels.lacks_excess) remove_excess(codes, panels.lengths, c, excess);
    spread(codes, panels.lengths, width * group_size, panel + c * group_size);
  }
}

void pack_parameters(const CodePanels& panels, const IntegerWeight& weight, int64_t first_column,
                     std::byte* group) {
  std::memset(group + panels.sums_at(0), 0, panels.group_bytes() - panels.sums_at(0));
  auto* scales = reinterpret_cast<float*>(group + panels.scales_at(0));
  auto* offsets = reinterpret_cast<int32_t*>(group + panels.offsets_at(0));
  for (int64_t c = 0; c < panels.columns; ++c) {
    scales[c] = weight.scale(first_column + c);
    if (panels.has_offsets) offsets[c] = static_cast<int32_t>(weight.offset(first_column + c));
  }
  if (!panels.has_offsets) return;
  std::vector<int8_t> ones(weight.depth(), 1);
  pack_code_panel(panels, ones.data(), weight.depth(), panels.ones_column(), 1, group);
}

}  // namespace

CodePanels::CodePanels(const IntegerKernels& kernels, const CodeKernel& kernel,
                       const IntegerWeight& weight, int64_t groups, Ints lengths)
    : kernel(&kernel),
      lacks_excess(&kernel == &kernels.small_pairs),
      groups(groups),
      columns(weight.columns() / groups),
      lanes(kernels.lanes),
      width(lanes * kernel.tile.vectors),
      lengths(std::move(lengths)),
      has_offsets(weight.has_offsets()) {
  for (const int64_t length : this->lengths) padded_depth += round_up(length, kernel.tile.group);
}

Ints CodePanels::recipe(bool depth_first) const {
  Ints numbers = lengths;
  numbers.insert(numbers.end(), {groups, depth_first, lacks_excess});
  return numbers;
}

View pack_code_panels(Planner& planner, Value value, bool depth_first, const IntegerWeight& weight,
                      const CodePanels& panels) {
  const auto pack = [&](const StoredWeight&, WeightCache& cache) {
    const Tensor packed = cache.allocate(panels.groups * panels.group_bytes(), DType::kI8);
    const auto group_at = [&](int64_t g) {
      return packed.mutable_bytes() + g * panels.group_bytes();
    };
    for (int64_t g = 0; g < panels.groups; ++g) {
      pack_parameters(panels, weight, g * panels.columns, group_at(g));
    }
    const int64_t count = panels.count();
    std::vector<std::vector<int8_t>> buffers(planner.threads());
    planner.pool().parallel_for(panels.groups * count, [&](int64_t task, int thread) {
      const int64_t g = task / count, first = task % count * panels.width;
      const int64_t columns = std::min(panels.width, panels.columns - first);
      std::vector<int8_t>& codes = buffers[thread];
      codes.resize(columns * weight.depth());
      weight.read_columns(g * panels.columns + first, columns, codes.data());
      pack_code_panel(panels, codes.data(), weight.depth(), first, columns, group_at(g));
    });
    return packed;
  };
  return planner.weight_from_stored(value, "code panels", panels.recipe(depth_first), pack);
}

}  // namespace pippin::cpu
