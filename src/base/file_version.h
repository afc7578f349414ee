// Telling whether a file has been written to.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace pippin {

struct FileVersion {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t seconds = 0;  // Of the last write.
  int64_t nanoseconds = 0;

  static FileVersion of(int descriptor);
  auto operator<=>(const FileVersion&) const = default;
};

struct WatchedFile {
  std::string path;
  FileVersion version;

  // Whether it has been written to. Deleting it, or renaming another over it, is no change: its
  // readers keep the old one.
  bool has_changed() const;
  [[noreturn]] void refuse() const;
};

}  // namespace pippin
