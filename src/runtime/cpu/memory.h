// Memory for weights and for the values of a run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace pippin::cpu {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kHugePage = 2 << 20;

// Uninitialised and aligned to a cache line. A large block gets huge pages where the system has
// them, which saves page faults at first and TLB misses ever after.
std::shared_ptr<std::byte> allocate_block(int64_t bytes);

// A buffer that steps `first` to `last` use. One that no step uses has `first` < 0.
struct Lifetime {
  int64_t bytes = 0;
  int first = -1;
  int last = -1;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Places the buffers so that none overlaps another that is in use at the same time.
ArenaLayout lay_out_arena(std::span<const Lifetime> buffers);

}  // namespace pippin::cpu
