#include "base/mapped_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/clonefile.h>
#endif

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <utility>
#include <vector>

#include "base/require.h"

namespace pippin {
namespace {

namespace fs = std::filesystem;
using Pages = std::shared_ptr<const void>;

// Releasing any other memory would erase it, so the mapped files are kept track of.
class Mappings {
 public:
  struct Mapping {
    uintptr_t start;
    std::optional<WatchedFile> in_place;
  };

  void add(const void* start, size_t size, std::optional<WatchedFile> in_place) {
    const std::scoped_lock lock(mutex_);
    by_end_[address_of(start) + size] = {address_of(start), std::move(in_place)};
  }

  void remove(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    auto entry = by_end_.extract(address_of(start) + size);
    if (!is_watching_ || !entry) return;
    // This is the last time to ask: once a file is unmapped, a new one may get its inode.
    std::optional<WatchedFile>& file = entry.mapped().in_place;
    if (file && file->has_changed()) changed_ = std::move(file);
  }

  // It lasts as long as the memory does.
  const Mapping* holding(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_end_.lower_bound(address_of(start) + size);
    const bool holds = found != by_end_.end() && found->second.start <= address_of(start);
    return holds ? &found->second : nullptr;
  }

  void watch() {
    const std::scoped_lock lock(mutex_);
    is_watching_ = true;
  }

  void require_unchanged() {
    const std::scoped_lock lock(mutex_);
    if (!is_watching_) return;
    if (changed_) changed_->refuse();
    for (const auto& [end, mapping] : by_end_) {
      if (mapping.in_place && mapping.in_place->has_changed()) mapping.in_place->refuse();
    }
  }

 private:
  static uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

  std::mutex mutex_;
  std::map<uintptr_t, Mapping> by_end_;
  bool is_watching_ = false;
  std::optional<WatchedFile> changed_;  // One that is no longer mapped.
};

Mappings& mappings() {
  static auto* const all = new Mappings();  // A mapping may outlive every static object.
  return *all;
}

thread_local PrivateCopies* private_copies = nullptr;

struct Descriptor {
  const int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

void* require_mapped(void* address, size_t size) {
  if (address == MAP_FAILED) fail("cannot map its {}: {}", byte_size(size), std::strerror(errno));
  return address;
}

Pages map_file(int descriptor, size_t size, std::optional<WatchedFile> in_place = {}) {
  Mappings& all = mappings();
  void* address = require_mapped(mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0), size);
  const std::shared_ptr<void> pages(address, [&all, size](void* mapped) {
    all.remove(mapped, size);
    munmap(mapped, size);
  });
  all.add(address, size, std::move(in_place));
  return pages;
}

[[noreturn]] void refuse_changing_file() {
  fail("it changed while it was being read\n  help: load it again once it has been written");
}

void read_exactly(int descriptor, size_t offset, size_t size, char* to) {
  constexpr size_t kLargestRead = 1 << 30;
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor, to + done, std::min(size - done, kLargestRead),
                                static_cast<off_t>(offset + done));
    if (count == 0) refuse_changing_file();
    if (count < 0 && errno != EINTR) fail("cannot read it: {}", std::strerror(errno));
    done += std::max<ssize_t>(count, 0);
  }
}

std::string temporary_pattern() {
  std::error_code ignored;
  const fs::path folder = fs::temp_directory_path(ignored);
  return folder.empty() ? std::string() : (folder / "pippin-XXXXXX").native();
}

// A clone shares the file's blocks until either is written to, so it takes no time or space.
Pages map_clone([[maybe_unused]] int descriptor, [[maybe_unused]] size_t size) {
#if defined(__APPLE__)
  std::string folder = temporary_pattern();
  if (!mkdtemp(folder.data())) return nullptr;
  const std::string path = folder + "/clone";
  const bool cloned = fclonefileat(descriptor, AT_FDCWD, path.c_str(), 0) == 0;
  const Descriptor clone{cloned ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1};
  unlink(path.c_str());
  rmdir(folder.c_str());
  if (clone.number >= 0) return map_file(clone.number, size);
#endif
  return nullptr;
}

// In a file without a name, whose pages can be given back. Null if there is no room for one.
Pages map_temporary_copy(int descriptor, size_t size) {
  constexpr size_t kPiece = 1 << 18;
  std::string path = temporary_pattern();
  const Descriptor copy{mkostemp(path.data(), O_CLOEXEC)};
  if (copy.number < 0) return nullptr;
  unlink(path.c_str());
  std::vector<char> piece(kPiece);
  for (size_t offset = 0; offset < size; offset += kPiece) {
    const size_t count = std::min(kPiece, size - offset);
    read_exactly(descriptor, offset, count, piece.data());
    if (write(copy.number, piece.data(), count) != static_cast<ssize_t>(count)) return nullptr;
  }
  return map_file(copy.number, size);
}

Pages read_into_memory(int descriptor, size_t size) {
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  const std::shared_ptr<void> pages(require_mapped(address, size),
                                    [size](void* mapped) { munmap(mapped, size); });
  read_exactly(descriptor, 0, size, static_cast<char*>(address));
  return pages;
}

// Null if only a copy of more than `largest` bytes would do.
Pages private_copy(int descriptor, size_t size, size_t largest) {
  constexpr size_t kWorthAFile = 1 << 20;
  if (size >= kWorthAFile) {
    if (Pages clone = map_clone(descriptor, size)) return clone;
    if (size > largest) return nullptr;
    if (Pages copy = map_temporary_copy(descriptor, size)) return copy;
  }
  return read_into_memory(descriptor, size);
}

int status_after_fault = 0;

void on_bus_error(int signal, siginfo_t* fault, void*) {
  if (fault->si_code != BUS_ADRERR) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    return;
  }
  constexpr std::string_view kMessage =
      "error: an input file changed, or could no longer be read, while it was in use\n"
      "  help: start again once it has been written\n";
  [[maybe_unused]] const ssize_t count = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(status_after_fault);
}

}  // namespace

PrivateCopies::PrivateCopies(size_t largest)
    : largest_(largest), outer_(std::exchange(private_copies, this)) {}

PrivateCopies::~PrivateCopies() { private_copies = outer_; }

std::shared_ptr<const void> map_pages(int descriptor, size_t size, const std::string& path) {
  const FileVersion version = FileVersion::of(descriptor);
  if (version.size != static_cast<int64_t>(size)) refuse_changing_file();
  if (private_copies) {
    Pages& copy = private_copies->copies_[version];
    if (!copy) copy = private_copy(descriptor, size, private_copies->largest_);
    if (FileVersion::of(descriptor) != version) refuse_changing_file();
    if (copy) return copy;
  }
  std::error_code ignored;
  return map_file(descriptor, size, WatchedFile{fs::absolute(path, ignored), version});
}

void release_mapped_pages(const Tensor& tensor) {
  constexpr size_t kWorthACall = 1 << 16;
  const std::byte* start = tensor.stored_bytes();
  const size_t size = tensor.stored_data().size();
  if (size < kWorthACall || !mappings().holding(start, size)) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(start - into_page), into_page + size, MADV_DONTNEED);
}

std::optional<WatchedFile> file_mapped_at(const void* address) {
  const Mappings::Mapping* mapping = mappings().holding(address, 1);
  return mapping ? mapping->in_place : std::nullopt;
}

void watch_mapped_files(int status) {
  mappings().watch();
  status_after_fault = status;
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

void require_unchanged_files() { mappings().require_unchanged(); }

}  // namespace pippin
