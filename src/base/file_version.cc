#include "base/file_version.h"

#include <sys/stat.h>

#include "base/quote_path.h"
#include "base/require.h"

namespace pippin {
namespace {

FileVersion version_in(const struct stat& status) {
#if defined(__APPLE__)
  const timespec written = status.st_mtimespec;
#else
  const timespec written = status.st_mtim;
#endif
  return {.device = static_cast<uint64_t>(status.st_dev),
          .inode = status.st_ino,
          .size = status.st_size,
          .seconds = written.tv_sec,
          .nanoseconds = written.tv_nsec};
}

}  // namespace

FileVersion FileVersion::of(int descriptor) {
  struct stat status = {};
  fstat(descriptor, &status);
  return version_in(status);
}

bool WatchedFile::has_changed() const {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return false;
  const FileVersion now = version_in(status);
  return now.device == version.device && now.inode == version.inode && now != version;
}

void WatchedFile::refuse() const {
  fail(
      "{} changed while it was in use\n"
      "  help: start again; to replace a file that is in use, rename the new one over it",
      quote_path(path));
}

}  // namespace pippin
