#include "runtime/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {
std::atomic<int64_t> allocated_bytes = 0;
std::atomic<int64_t> successes_left = INT64_MAX;
}  // namespace

// Counts what the whole test program allocates. A sanitizer brings its own no-throw forms, which
// would not match these deletes, so they are replaced too.
[[gnu::noinline]] void* operator new(size_t size, std::align_val_t alignment,
                                     const std::nothrow_t&) noexcept {
  if (--successes_left < 0) return nullptr;
  allocated_bytes += std::max<size_t>(size, 1);
  void* memory = nullptr;
  const size_t boundary = std::max(static_cast<size_t>(alignment), sizeof(void*));
  return posix_memalign(&memory, boundary, std::max<size_t>(size, 1)) == 0 ? memory : nullptr;
}
void* operator new(size_t size, const std::nothrow_t&) noexcept {
  return operator new(size, std::align_val_t{16}, std::nothrow);
}
void* operator new(size_t size, std::align_val_t alignment) {
  if (void* memory = operator new(size, alignment, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t size) { return operator new(size, std::align_val_t{16}); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { std::free(memory); }

int64_t pippin::test::bytes_allocated_by(const std::function<void()>& body) {
  const int64_t before = allocated_bytes;
  body();
  return allocated_bytes - before;
}

bool pippin::test::runs_out_of_memory(int64_t successes, const std::function<void()>& body) {
  successes_left = successes;
  body();
  return successes_left.exchange(INT64_MAX) < 0;
}
