#include "runtime/cpu/integer/excess.h"

#include <algorithm>
#include <cstring>

namespace pippin::cpu {
namespace {

constexpr int kLargestPair = 128;  // Times a code of 255, that fits 16 bits.
// The faster instruction saves about as much on this many weights as one excess costs.
constexpr int64_t kWeightsPerExcess = 110;
constexpr int64_t kExcessWords = sizeof(Excess) / sizeof(int32_t);

// Where each panel's entries begin and where the last ends, in words, and then the entries. It is
// one word long if there are too many.
Tensor find_excess(const IntegerWeight& weight, const CodePanels& panels) {
  const int64_t count = panels.groups * panels.count();
  std::vector<int32_t> words;
  std::vector<Excess> found;
  std::vector<int8_t> codes(panels.width * weight.depth());
  const auto note_start = [&] {
    words.push_back(static_cast<int32_t>(count + 1 + std::ssize(found) * kExcessWords));
  };
  for (int64_t panel = 0; panel < count; ++panel) {
    note_start();
    const int64_t first = panel % panels.count() * panels.width;
    const int64_t columns = std::min(panels.width, panels.columns - first);
    weight.read_columns(panel / panels.count() * panels.columns + first, columns, codes.data());
    for (int64_t c = 0; c < columns; ++c) {
      remove_excess(codes.data() + c * weight.depth(), panels.lengths, c, found);
    }
    if (std::ssize(found) * kWeightsPerExcess > weight.columns() * weight.depth()) {
      return Tensor::full(DType::kI32, {1}, 0);
    }
  }
  note_start();
  words.resize(words.back());
  if (!found.empty()) std::memcpy(&words[count + 1], found.data(), found.size() * sizeof(Excess));
  return Tensor::of({std::ssize(words)}, words);
}

template <int kRows>
void add_to_rows(std::span<const Excess> entries, const CodeProduct& product, int64_t row,
                 int64_t width) {
  const uint8_t* rows[kRows];
  for (int r = 0; r < kRows; ++r) {
    rows[r] = reinterpret_cast<const uint8_t*>(product.left) + product.row_offsets[row + r];
  }
  // Unsigned, since only the finished sum is sure to fit.
  auto* sums = reinterpret_cast<uint32_t*>(product.out.data) + row * width;
  const Segment* segments = product.segments.data();
  for (const Excess entry : entries) {
    const int64_t at = segments[entry.segment].offset + entry.position;
    uint32_t* sum = sums + entry.column;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r)
      sum[r * width] += static_cast<uint32_t>(rows[r][at] * entry.amount);
  }
}

}  // namespace

void remove_excess(int8_t* codes, const Ints& lengths, int64_t column, std::vector<Excess>& found) {
  for (size_t segment = 0; segment < lengths.size(); codes += lengths[segment++]) {
    for (int64_t k = 0, end = lengths[segment] - 1; k < end; k += 2) {
      const int pair = codes[k] + codes[k + 1];
      if (std::abs(pair) <= kLargestPair) continue;
      const int amount = pair - std::clamp(pair, -kLargestPair, kLargestPair);
      codes[k] = static_cast<int8_t>(codes[k] - amount);
      found.push_back({static_cast<uint16_t>(segment), static_cast<uint16_t>(k),
                       static_cast<int16_t>(column), static_cast<int16_t>(amount)});
    }
  }
}

std::optional<View> list_excess(Planner& planner, Value value, bool depth_first,
                                const IntegerWeight& weight, const CodePanels& panels) {
  const View list = planner.weight_from_stored(
      value, "excess", panels.recipe(depth_first),
      [&](const StoredWeight&, WeightCache&) { return find_excess(weight, panels); });
  return list.size() > 1 ? std::optional(list) : std::nullopt;
}

void add_excess(const int32_t* list, int64_t panel, const CodeProduct& product, int64_t lanes) {
  const std::span entries(reinterpret_cast<const Excess*>(list + list[panel]),
                          reinterpret_cast<const Excess*>(list + list[panel + 1]));
  if (entries.empty()) return;
  constexpr int kRows = 6;
  const int64_t width = round_up(product.out.columns, lanes);
  int64_t row = 0;
  for (; row + kRows <= product.out.rows; row += kRows)
    add_to_rows<kRows>(entries, product, row, width);
  for (; row < product.out.rows; ++row) add_to_rows<1>(entries, product, row, width);
}

}  // namespace pippin::cpu
