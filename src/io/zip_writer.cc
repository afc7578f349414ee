#include <minizip/zip.h>

#include <cerrno>
#include <cstring>

#include "base/require.h"
#include "io/zip.h"

namespace pippin {
namespace {

constexpr uint64_t kMostBytesAtOnce = 1 << 24;  // minizip counts a transfer in 32 bits.
constexpr uint64_t kZip64Marker = 0xFFFFFFFF;
constexpr size_t kMaxNameBytes = 0xFFFF;
constexpr uLong kUtf8NameFlag = 1 << 11;

}  // namespace

ZipWriter::ZipWriter(const std::string& path)
    : path_(path),
      staged_(path),
      zip_(zipOpen64(staged_.path().c_str(), APPEND_STATUS_CREATE),
           [](void* zip) { zipClose(zip, nullptr); }) {
  check(zip_ != nullptr);
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> parts) {
  require(name.size() <= kMaxNameBytes && name.find('\0') == std::string::npos,
          "{}: a zip archive cannot hold the name {}", printable(path_), quote(name));
  uint64_t size = 0;
  for (const std::string_view part : parts) size += part.size();

  const zip_fileinfo first_of_1980{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  // Python refuses a whole archive over one name that is marked as UTF-8 and is not.
  const uLong flags = printable(name) == name ? kUtf8NameFlag : 0;
  check(zipOpenNewFileInZip4_64(zip_.get(), name.c_str(), &first_of_1980, nullptr, 0, nullptr, 0,
                                nullptr, /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0,
                                0, flags, /*zip64=*/size >= kZip64Marker) == ZIP_OK);
  for (const std::string_view part : parts) {
    for (size_t done = 0; done < part.size(); done += kMostBytesAtOnce) {
      const std::string_view chunk = part.substr(done, kMostBytesAtOnce);
      check(zipWriteInFileInZip(zip_.get(), chunk.data(), chunk.size()) == ZIP_OK);
    }
  }
  check(zipCloseFileInZip(zip_.get()) == ZIP_OK);
}

void ZipWriter::commit() {
  check(zipClose(zip_.release(), nullptr) == ZIP_OK);
  staged_.commit();
}

void ZipWriter::check(bool succeeded) const {
  if (!succeeded) fail("{}: cannot write it: {}", printable(path_), std::strerror(errno));
}

}  // namespace pippin
