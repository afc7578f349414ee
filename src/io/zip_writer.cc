// The records are those of PKWARE's APPNOTE.TXT, section 4.3.
#include <zlib.h>

#include <algorithm>
#include <limits>

#include "base/require.h"
#include "io/zip.h"
#include "io/zip_signatures.h"

namespace pippin {
namespace {

constexpr uint16_t kPlainVersion = 20, kZip64Version = 45;
constexpr uint16_t kUtf8NameFlag = 1 << 11;
constexpr uint32_t kFirstOf1980 = 0x21 << 16;

// Each number little-endian, in the width of its type.
template <class... Numbers>
std::string packed(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

// A field that is too narrow for its value holds all ones, and a zip64 record has the value.
template <class Field>
Field saturated(uint64_t value) {
  return static_cast<Field>(std::min<uint64_t>(value, std::numeric_limits<Field>::max()));
}

// The extra field that holds those of `values` that 32 bits cannot, if there are any.
std::string zip64_extra(std::initializer_list<uint64_t> values) {
  std::string wide;
  for (const uint64_t value : values) {
    if (value >= UINT32_MAX) wide += packed(value);
  }
  return wide.empty() ? "" : packed(kZip64Tag, static_cast<uint16_t>(wide.size())) + wide;
}

}  // namespace

ZipWriter::ZipWriter(const std::string& path) : path_(path), staged_(path), file_(staged_.path()) {}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> parts) {
  require(name.size() <= UINT16_MAX && name.find('\0') == std::string::npos,
          "{}: a zip archive cannot hold the name {}", printable(path_), quote(name));
  uint64_t size = 0;
  uint32_t checksum = 0;
  for (const std::string_view part : parts) {
    if (part.empty()) continue;  // Given a null pointer, zlib starts the checksum again.
    size += part.size();
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
  }

  const uint64_t offset = file_.position();
  const std::string local_extra = zip64_extra({size, size});
  const std::string directory_extra = zip64_extra({size, size, offset});
  const uint16_t version = directory_extra.empty() ? kPlainVersion : kZip64Version;
  // Python refuses a whole archive over one name that is marked as UTF-8 and is not.
  const uint16_t flags = printable(name) == name ? kUtf8NameFlag : 0;
  const std::string description =
      packed(version, flags, kStored, kFirstOf1980, checksum, saturated<uint32_t>(size),
             saturated<uint32_t>(size), static_cast<uint16_t>(name.size()));

  file_.write(kLocalHeader);
  file_.write(description + packed(static_cast<uint16_t>(local_extra.size())) + name + local_extra);
  for (const std::string_view part : parts) file_.write(part);

  directory_ += kDirectoryEntry;
  directory_ += packed(/*made by*/ uint16_t{0}) + description;
  directory_ += packed(static_cast<uint16_t>(directory_extra.size()), /*comment size*/ uint16_t{0},
                       /*disk*/ uint16_t{0}, /*internal attributes*/ uint16_t{0},
                       /*external attributes*/ uint32_t{0}, saturated<uint32_t>(offset));
  directory_ += name + directory_extra;
  ++entry_count_;
}

void ZipWriter::commit() {
  const uint64_t offset = file_.position();
  const uint64_t size = directory_.size();
  file_.write(directory_);
  if (entry_count_ >= UINT16_MAX || std::max(offset, size) >= UINT32_MAX) {
    const std::string end64 = packed(kZip64Version, kZip64Version, /*disks*/ uint64_t{0},
                                     entry_count_, entry_count_, size, offset);
    file_.write(kEnd64);
    file_.write(packed(uint64_t{end64.size()}) + end64);
    file_.write(kEnd64Locator);
    file_.write(packed(/*disk*/ uint32_t{0}, offset + size, /*disk count*/ uint32_t{1}));
  }
  const auto count = saturated<uint16_t>(entry_count_);
  file_.write(kEnd);
  file_.write(packed(/*disks*/ uint32_t{0}, count, count, saturated<uint32_t>(size),
                     saturated<uint32_t>(offset), /*comment size*/ uint16_t{0}));
  file_.close();
  staged_.commit();
}

}  // namespace pippin
