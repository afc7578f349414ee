#include "runtime/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <new>
#include <queue>
#include <set>

#include "base/ints.h"
#include "base/require.h"

namespace pippin::cpu {
namespace {

class Gaps {
 public:
  int64_t top() const { return top_; }

  // From the smallest gap that fits, or else from the top.
  int64_t take(int64_t bytes) {
    if (const auto best = by_size_.lower_bound({bytes, 0}); best != by_size_.end()) {
      const auto [size, offset] = *best;
      remove(gaps_.find(offset));
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = top_ - remove_gap_before(top_);
    top_ = offset + bytes;
    return offset;
  }

  void give(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) bytes += remove(next);
    const int64_t before = remove_gap_before(offset);
    add(offset - before, before + bytes);
  }

 private:
  void add(int64_t offset, int64_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  // These two return the size of the gap.
  int64_t remove(std::map<int64_t, int64_t>::iterator gap) {
    const auto [offset, bytes] = *gap;
    gaps_.erase(gap);
    by_size_.erase({bytes, offset});
    return bytes;
  }
  int64_t remove_gap_before(int64_t end) {
    auto gap = gaps_.lower_bound(end);
    if (gap == gaps_.begin()) return 0;
    --gap;
    return gap->first + gap->second == end ? remove(gap) : 0;
  }

  std::map<int64_t, int64_t> gaps_;  // Size by offset.
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_block(int64_t bytes) {
  const bool huge = bytes >= kHugePage;
  const std::align_val_t alignment{static_cast<size_t>(huge ? kHugePage : kCacheLine)};
  void* block = operator new(bytes, alignment, std::nothrow);
  if (!block) fail("not enough memory for {}", byte_size(bytes));
#ifdef MADV_HUGEPAGE
  if (huge) madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(block), [=](std::byte* p) { operator delete(p, alignment); }};
}

ArenaLayout lay_out_arena(std::span<const Lifetime> buffers) {
  std::vector<std::pair<int, int>> births;  // The first step, and the buffer.
  for (int id = 0; id < buffers.size(); ++id) {
    if (buffers[id].first >= 0 && buffers[id].bytes > 0) births.emplace_back(buffers[id].first, id);
  }
  std::sort(births.begin(), births.end());

  ArenaLayout layout{.offsets = std::vector<int64_t>(buffers.size())};
  const auto padded = [&](int id) { return round_up(buffers[id].bytes, kCacheLine); };
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> deaths;
  Gaps gaps;
  for (const auto& [step, id] : births) {
    for (; !deaths.empty() && deaths.top().first < step; deaths.pop()) {
      gaps.give(layout.offsets[deaths.top().second], padded(deaths.top().second));
    }
    require(buffers[id].bytes < INT64_MAX / 4 - gaps.top(), "the values are too large to address");
    layout.offsets[id] = gaps.take(padded(id));
    deaths.emplace(buffers[id].last, id);
  }
  layout.bytes = gaps.top();
  return layout;
}

}  // namespace pippin::cpu
