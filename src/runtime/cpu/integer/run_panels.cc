#include "runtime/cpu/integer/run_panels.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace pippin::cpu {
namespace {

constexpr int64_t kShortestRun = 16, kLongestRun = 128;

// Spreads one run of one column through a panel, whose rows of groups are `pitch` bytes apart.
template <class Group>
void spread_run(const RunPanels& panels, const uint8_t* codes, int64_t pitch, std::byte* to) {
  const bool has_nibbles = panels.code_bytes < panels.run_length;
  for (const uint8_t* end = codes + panels.run_length; codes < end; to += pitch) {
    Group low = 0, high = 0;
    std::memcpy(&low, std::exchange(codes, codes + sizeof low), sizeof low);
    if (has_nibbles) std::memcpy(&high, std::exchange(codes, codes + sizeof high), sizeof high);
    low |= high << 4;
    std::memcpy(to, &low, sizeof low);
  }
}

// `codes` is null for a column that only pads its panel.
float pack_run_column(const RunPanels& panels, const IntegerWeight& weight, int64_t column,
                      const int8_t* codes, int64_t width, std::byte* panel) {
  const int64_t group = panels.kernel->tile.group, place = column % panels.width();
  const auto spread = group == 4 ? spread_run<uint32_t> : spread_run<uint64_t>;
  const auto zero = static_cast<uint8_t>(panels.kernel->weight_zero);
  double total = 0;
  for (int64_t run = 0; run < panels.run_count; ++run, panel += width * panels.run_bytes()) {
    const int64_t first = run * panels.run_length;
    const int64_t count = codes ? std::min(panels.run_length, weight.depth() - first) : 0;
    int8_t given[kLongestRun] = {};
    if (codes) std::memcpy(given, codes + first, count);
    uint8_t shifted[kLongestRun];
    int sum = 0;
    // Counts that are fixed let the compiler use vectors.
    for (int64_t done = 0; done < panels.run_length; done += kShortestRun) {
      for (int i = 0; i < kShortestRun; ++i) {
        sum += given[done + i];
        shifted[done + i] = static_cast<uint8_t>(given[done + i] + zero);
      }
    }
    spread(panels, shifted, width * group, panel + place * group);

    const float scale = codes ? weight.scale(column, first) : 0;
    const float offset = codes && panels.has_offsets ? weight.offset(column, first) * scale : 0;
    auto* parameters = reinterpret_cast<float*>(panel + width * panels.code_bytes) + place;
    parameters[0] = scale;
    if (panels.has_offsets) parameters[width] = offset;
    total += double{scale} * sum + double{offset} * static_cast<double>(count);
  }
  return static_cast<float>(total);
}

}  // namespace

std::optional<RunPanels> RunPanels::of(const IntegerKernels& kernels, const IntegerWeight& weight) {
  const bool has_nibbles = weight.bits() <= 4;
  const RunKernel& kernel = has_nibbles ? kernels.nibbles : kernels.bytes;
  int64_t length = std::gcd(weight.block(), int64_t{kernel.longest_run});
  // With one block, the last run may be short.
  if (weight.block() == weight.depth()) length = std::max(length, 2 * kShortestRun);
  if (length < kShortestRun) return std::nullopt;
  return RunPanels{.kernel = &kernel,
                   .columns = weight.columns(),
                   .lanes = kernels.lanes,
                   .run_length = length,
                   .run_count = ceil_div(weight.depth(), length),
                   .code_bytes = has_nibbles ? length / 2 : length,
                   .has_offsets = weight.has_offsets()};
}

View pack_run_panels(Planner& planner, Value value, bool depth_first, const IntegerWeight& weight,
                     const RunPanels& panels) {
  const auto pack = [&](const StoredWeight&, WeightCache& cache) {
    const Tensor packed = cache.allocate(panels.bytes(), DType::kI8);
    std::byte* bytes = packed.mutable_bytes();
    auto* totals = reinterpret_cast<float*>(bytes + panels.totals_at(0));
    std::vector<std::vector<int8_t>> buffers(planner.threads());
    planner.pool().parallel_for(
        ceil_div(panels.columns, panels.width()), [&](int64_t panel, int thread) {
          const int64_t first = panel * panels.width();
          const int64_t count = std::min(panels.width(), panels.columns - first);
          const int64_t width = round_up(count, panels.lanes);
          std::vector<int8_t>& codes = buffers[thread];
          codes.resize(count * weight.depth());
          weight.read_columns(first, count, codes.data());
          for (int64_t c = 0; c < width; ++c) {
            const int8_t* column = c < count ? codes.data() + c * weight.depth() : nullptr;
            totals[first + c] = pack_run_column(panels, weight, first + c, column, width,
                                                bytes + panels.panel_at(first));
          }
        });
    return packed;
  };
  return planner.weight_from_stored(value, "run panels", {depth_first}, pack);
}

}  // namespace pippin::cpu
