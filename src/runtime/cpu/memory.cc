#include "runtime/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <new>
#include <queue>

#include "base/ints.h"
#include "base/require.h"

namespace pippin::cpu {
namespace {

class Gaps {
 public:
  int64_t top() const { return top_; }

  // From the smallest gap that fits, or else from the top.
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      best = give(top_, bytes);  // This joins a gap that ends at the top.
      best->second = bytes;
      top_ = best->first + bytes;
    }
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    return offset;
  }

  // Returns the gap that the range has become a part of.
  std::map<int64_t, int64_t>::iterator give(int64_t offset, int64_t bytes) {
    auto next = gaps_.lower_bound(offset);
    if (next != gaps_.end() && next->first == offset + bytes) {
      bytes += next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin()) {
      const auto previous = std::prev(next);
      if (previous->first + previous->second == offset) {
        previous->second += bytes;
        return previous;
      }
    }
    return gaps_.emplace_hint(next, offset, bytes);
  }

 private:
  std::map<int64_t, int64_t> gaps_;  // Size by offset.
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
