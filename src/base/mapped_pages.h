// Files that are mapped into memory, and giving back the pages that have been read.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/file_version.h"
#include "base/tensor.h"

namespace pippin {

// Maps the whole of an open file that is not empty, read-only. A mapping follows its file, unless
// it is made under PrivateCopies: it shows what is written there, and faults past a new end.
std::shared_ptr<const void> map_pages(int descriptor, size_t size, const std::string& path);

// While this lives, the thread maps copies of files, which nothing can change. Each file is copied
// once. One over `largest` bytes is mapped in place, unless the file system can clone it.
class PrivateCopies {
 public:
  explicit PrivateCopies(size_t largest = SIZE_MAX);
  PrivateCopies(const PrivateCopies&) = delete;
  PrivateCopies& operator=(const PrivateCopies&) = delete;
  ~PrivateCopies();

 private:
  friend std::shared_ptr<const void> map_pages(int, size_t, const std::string&);

  size_t largest_;
  std::map<FileVersion, std::shared_ptr<const void>> copies_;
  PrivateCopies* outer_;
};

// If a large tensor lies in a mapped file, its pages stop counting as this process's memory until
// they are read again. For a weight that has just been copied. Its elements stay as they are.
void release_mapped_pages(const Tensor& tensor);

// The file that is mapped in place at this address, if one is.
std::optional<WatchedFile> file_mapped_at(const void* address);

// For a `main`. From now on, a mapped file that is cut short ends the process with a message and
// `status`, and `require_unchanged_files` throws if any was written to while it was mapped.
void watch_mapped_files(int status);
void require_unchanged_files();

}  // namespace pippin
