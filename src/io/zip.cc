#include "io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "base/require.h"
#include "io/zip_signatures.h"

namespace pippin {
namespace {

constexpr uint64_t kEndBytes = 22, kLocatorBytes = 20, kMaxCommentBytes = 0xFFFF;
constexpr uint64_t kChunkBytes = 1 << 24;  // zlib counts a transfer in 32 bits.
constexpr std::string_view kCopyAgain = "\n  help: download or copy the file again";

// The `size` bytes at `offset`, which must start with `signature`.
Bytes record(const Bytes& archive, uint64_t offset, uint64_t size,
             std::string_view signature = "") {
  require(offset <= archive.size() && size <= archive.size() - offset &&
              archive.view().substr(offset).starts_with(signature),
          "the zip archive is damaged at byte {}{}", offset, kCopyAgain);
  return archive.slice(offset, size);
}

struct Directory {
  uint64_t offset;
  uint64_t entry_count;
};

Directory find_directory(const Bytes& archive) {
  const uint64_t end = archive.view().rfind(kEnd, archive.size() - kEndBytes);
  require(archive.size() >= kEndBytes && end != std::string_view::npos &&
              archive.size() - end <= kEndBytes + kMaxCommentBytes,
          "this zip archive has no directory at its end (byte {}), so it was cut short{}",
          archive.size(), kCopyAgain);
  if (end >= kLocatorBytes &&
      archive.view().substr(end - kLocatorBytes).starts_with(kEnd64Locator)) {
    const Bytes end64 =
        record(archive, archive.load<uint64_t>(end - kLocatorBytes + 8), 56, kEnd64);
    return {end64.load<uint64_t>(48), end64.load<uint64_t>(32)};
  }
  return {archive.load<uint32_t>(end + 16), archive.load<uint16_t>(end + 10)};
}

// Each 32-bit field that holds all ones has its value in the zip64 extra field, in this order.
void widen(const Bytes& extra, std::initializer_list<uint64_t*> fields) {
  for (uint64_t at = 0; at + 4 <= extra.size(); at += 4 + extra.load<uint16_t>(at + 2)) {
    if (extra.load<uint16_t>(at) != kZip64Tag) continue;
    uint64_t next = at + 4;
    for (uint64_t* field : fields) {
      if (*field == UINT32_MAX) *field = extra.load<uint64_t>(std::exchange(next, next + 8));
    }
    return;
  }
}

// The result grows with what really comes out, so a false size allocates nothing.
std::string expand(std::string_view deflated, uint64_t size) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string contents;
  for (int status = Z_OK; status != Z_STREAM_END && contents.size() <= size;) {
    const size_t done = contents.size();
    const std::string_view input = deflated.substr(stream.total_in, kChunkBytes);
    contents.resize(std::min(size + 1, done + kChunkBytes));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream.avail_in = input.size();
    stream.next_out = reinterpret_cast<Bytef*>(contents.data() + done);
    stream.avail_out = contents.size() - done;
    status = inflate(&stream, Z_NO_FLUSH);
    require(status == Z_OK || status == Z_STREAM_END, "its data is damaged at byte {}{}",
            stream.total_in, kCopyAgain);
    contents.resize(stream.total_out);
  }
  require(contents.size() == size, "it does not expand to the {} bytes that the directory states{}",
          size, kCopyAgain);
  return contents;
}

}  // namespace

bool is_zip(std::string_view bytes) {
  return bytes.starts_with(kLocalHeader) || bytes.starts_with(kEnd);
}

ZipArchive::ZipArchive(Bytes bytes) : bytes_(std::move(bytes)) {
  require(is_zip(bytes_.view()), "this is not a zip archive");
  const Directory directory = find_directory(bytes_);
  uint64_t at = directory.offset;
  const auto take = [&](uint64_t size, std::string_view signature = "") {
    return record(bytes_, std::exchange(at, at + size), size, signature);
  };
  uint64_t expanded_bytes = 0, stored_bytes = 0;
  for (uint64_t i = 0; i < directory.entry_count; ++i) {
    const Bytes header = take(46, kDirectoryEntry);
    std::string name(take(header.load<uint16_t>(28)).view());
    Entry entry{.encrypted = (header.load<uint16_t>(8) & 1) != 0,
                .method = header.load<uint16_t>(10),
                .checksum = header.load<uint32_t>(16),
                .stored_size = header.load<uint32_t>(20),
                .size = header.load<uint32_t>(24),
                .header_offset = header.load<uint32_t>(42)};
    widen(take(header.load<uint16_t>(30)), {&entry.size, &entry.stored_size, &entry.header_offset});
    take(header.load<uint16_t>(32));  // The comment.

    if (name.ends_with('/')) continue;
    // Entries that share their data would let a small archive stand for any amount of it.
    require(entry.stored_size <= bytes_.size() - stored_bytes,
            "with entry {} the zip archive lists more data than its {} bytes hold{}", quote(name),
            bytes_.size(), kCopyAgain);
    stored_bytes += entry.stored_size;
    if (entry.method != kStored) {
      require(entry.size <= kMaxExpandedBytes - expanded_bytes,
              "with entry {} this archive would expand past the limit of {} GiB\n"
              "  help: store it without compression, as `zip -0` and numpy.savez do",
              quote(name), kMaxExpandedBytes >> 30);
      expanded_bytes += entry.size;
    }
    if (entries_.insert_or_assign(name, entry).second) names_.push_back(std::move(name));
  }
}

Bytes ZipArchive::read(std::string_view name) const {
  const auto found = entries_.find(name);
  require(found != entries_.end(), "the archive has no entry {}", quote(name));
  return with_place([&] { return "entry " + quote(name); }, [&] { return read(found->second); });
}

Bytes ZipArchive::read(const Entry& entry) const {
  require(!entry.encrypted, "it is encrypted\n  help: zip it again without a password");
  require(entry.method == kStored || entry.method == Z_DEFLATED,
          "it uses compression method {}\n  help: zip it again with deflate, the usual one",
          entry.method);
  const Bytes header = record(bytes_, entry.header_offset, 30, kLocalHeader);
  const uint64_t start =
      entry.header_offset + header.size() + header.load<uint16_t>(26) + header.load<uint16_t>(28);
  Bytes data = record(bytes_, start, entry.stored_size);
  if (entry.method == kStored) {
    require(entry.size == data.size(), "its sizes are damaged{}", kCopyAgain);
    return data;
  }
  std::string contents = expand(data.view(), entry.size);
  require(crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()) ==
              entry.checksum,
          "its checksum is wrong{}", kCopyAgain);
  return Bytes(std::move(contents));
}

}  // namespace pippin
