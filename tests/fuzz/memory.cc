#include "fuzz/memory.h"

#include <cstdlib>
#include <new>
#include <utility>

namespace pippin::fuzz {
namespace {

thread_local size_t max_bytes = SIZE_MAX;
thread_local int64_t allocations_left = -1;

void* try_allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{16}) {
  if (bytes > max_bytes || --allocations_left == 0) return nullptr;
  void* memory = nullptr;
  return posix_memalign(&memory, static_cast<size_t>(alignment), bytes) == 0 ? memory : nullptr;
}

void* or_throw(void* memory) {
  if (!memory) throw std::bad_alloc();
  return memory;
}

}  // namespace

SizeLimit::SizeLimit(size_t bytes) : outer_bytes_(std::exchange(max_bytes, bytes)) {}
SizeLimit::~SizeLimit() { max_bytes = outer_bytes_; }
CountLimit::CountLimit(int64_t count) { allocations_left = count; }
CountLimit::~CountLimit() { allocations_left = -1; }

}  // namespace pippin::fuzz

using pippin::fuzz::or_throw;
using pippin::fuzz::try_allocate;
using std::align_val_t;
using std::nothrow_t;

void* operator new(size_t n) { return or_throw(try_allocate(n)); }
void* operator new[](size_t n) { return or_throw(try_allocate(n)); }
void* operator new(size_t n, align_val_t a) { return or_throw(try_allocate(n, a)); }
void* operator new(size_t n, const nothrow_t&) noexcept { return try_allocate(n); }
void* operator new[](size_t n, const nothrow_t&) noexcept { return try_allocate(n); }
void* operator new(size_t n, align_val_t a, const nothrow_t&) noexcept {
  return try_allocate(n, a);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, align_val_t) noexcept { std::free(memory); }
