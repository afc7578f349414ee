#include "base/mapped_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace pippin {
namespace {

// Releasing any other memory would erase it, so the mapped files are kept track of.
class Mappings {
 public:
  void add(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    starts_by_end_[address_of(start) + size] = address_of(start);
  }

  void remove(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    starts_by_end_.erase(address_of(start) + size);
  }

  bool hold(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    const auto mapping = starts_by_end_.lower_bound(address_of(start) + size);
    return mapping != starts_by_end_.end() && mapping->second <= address_of(start);
  }

 private:
  static uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

  std::mutex mutex_;
  std::map<uintptr_t, uintptr_t> starts_by_end_;
};

Mappings& mappings() {
  static auto* const all = new Mappings();  // A mapping may outlive every static object.
  return *all;
}

}  // namespace

std::shared_ptr<const void> map_pages(int descriptor, size_t size) {
  Mappings& all = mappings();
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  std::shared_ptr<void> pages(address, [&all, size](void* mapped) {
    all.remove(mapped, size);
    munmap(mapped, size);
  });
  all.add(address, size);
  return pages;
}

void release_mapped_pages(const Tensor& tensor) {
  constexpr size_t kWorthACall = 1 << 16;
  const std::byte* start = tensor.stored_bytes();
  const size_t size = tensor.size() * size_of(tensor.stored_dtype());
  if (size < kWorthACall || !mappings().hold(start, size)) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(start - into_page), into_page + size, MADV_DONTNEED);
}

}  // namespace pippin
