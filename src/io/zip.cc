#include "io/zip.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/require.h"

namespace pippin {
namespace {

constexpr uint64_t kChunkBytes = 1 << 24;  // minizip counts a transfer in 32 bits.
constexpr uint64_t kZip64Marker = 0xFFFFFFFF;
constexpr size_t kMaxNameBytes = 0xFFFF;
constexpr uLong kEncryptedFlag = 1;
constexpr uLong kUtf8NameFlag = 1 << 11;
constexpr std::string_view kCopyAgain = "\n  help: download or copy the file again";

// minizip's reader over bytes in memory.
class Unzipper {
 public:
  explicit Unzipper(std::string_view bytes) : bytes_(bytes) {
    zlib_filefunc64_def functions{
        .zopen64_file = [](void* self, const void*, int) { return self; },
        .zread_file = &read,
        .ztell64_file = [](void* self, void*) -> ZPOS64_T { return from(self).position_; },
        .zseek64_file = &seek,
        .zclose_file = [](void*, void*) { return 0; },
        .zerror_file = [](void*, void*) { return 0; },
        .opaque = this};
    file_ = unzOpen2_64("", &functions);
    require(file_ != nullptr,
            "this zip archive has no directory at its end (byte {}), so it was cut short{}",
            bytes.size(), kCopyAgain);
  }
  Unzipper(const Unzipper&) = delete;
  Unzipper& operator=(const Unzipper&) = delete;
  ~Unzipper() { unzClose(file_); }

  unzFile file() const { return file_; }

  void check(int status) const {
    require(status != UNZ_CRCERROR, "its checksum is wrong{}", kCopyAgain);
    require(status >= 0, "the zip archive is damaged near byte {}{}", position_, kCopyAgain);
  }

  // Describes the current entry, and gives its name if asked.
  unz_file_info64 describe(std::string* name = nullptr) const {
    unz_file_info64 info{};
    check(unzGetCurrentFileInfo64(file_, &info, nullptr, 0, nullptr, 0, nullptr, 0));
    if (name) {
      name->resize(info.size_filename);
      check(unzGetCurrentFileInfo64(file_, &info, name->data(), name->size(), nullptr, 0, nullptr,
                                    0));
    }
    return info;
  }

 private:
  static Unzipper& from(void* self) { return *static_cast<Unzipper*>(self); }

  static uLong read(void* self, void*, void* destination, uLong size) {
    Unzipper& unzipper = from(self);
    const size_t copied =
        unzipper.bytes_.copy(static_cast<char*>(destination), size, unzipper.position_);
    unzipper.position_ += copied;
    return copied;
  }

  static long seek(void* self, void*, ZPOS64_T offset, int origin) {
    Unzipper& unzipper = from(self);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += unzipper.position_;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += unzipper.bytes_.size();
    if (offset > unzipper.bytes_.size()) return -1;
    unzipper.position_ = offset;
    return 0;
  }

  std::string_view bytes_;
  uint64_t position_ = 0;
  unzFile file_ = nullptr;
};

// The result grows with what really comes out, so a false size allocates nothing.
Bytes expand_current_entry(const Unzipper& unzipper, uint64_t size) {
  std::string contents;
  while (contents.size() < size) {
    const size_t done = contents.size();
    const auto wanted = static_cast<unsigned>(std::min(size - done, kChunkBytes));
    contents.resize(done + wanted);
    const int count = unzReadCurrentFile(unzipper.file(), contents.data() + done, wanted);
    unzipper.check(count);
    require(count == wanted, "it expands to {} bytes, not the {} that the directory states{}",
            done + count, size, kCopyAgain);
  }
  unzipper.check(unzCloseCurrentFile(unzipper.file()));
  return Bytes(std::move(contents));
}

}  // namespace

bool is_zip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

ZipArchive::ZipArchive(Bytes bytes) : bytes_(std::move(bytes)) {
  require(is_zip(bytes_.view()), "this is not a zip archive");
  if (bytes_.view().starts_with("PK\5\6")) return;  // Empty: the end record comes first.

  const Unzipper unzipper(bytes_.view());
  unz_global_info64 archive{};
  unzipper.check(unzGetGlobalInfo64(unzipper.file(), &archive));
  uint64_t expanded_bytes = 0;
  for (uint64_t index = 0; index < archive.number_entry; ++index) {
    unzipper.check(index == 0 ? unzGoToFirstFile(unzipper.file())
                              : unzGoToNextFile(unzipper.file()));
    std::string name;
    const unz_file_info64 info = unzipper.describe(&name);
    if (name.ends_with('/')) continue;
    if (info.compression_method != 0) {
      require(info.uncompressed_size <= kMaxExpandedBytes - expanded_bytes,
              "with entry {} this archive would expand past the limit of {} GiB\n"
              "  help: store it without compression, as `zip -0` and numpy.savez do",
              quote(name), kMaxExpandedBytes >> 30);
      expanded_bytes += info.uncompressed_size;
    }
    unz64_file_pos position{};
    unzipper.check(unzGetFilePos64(unzipper.file(), &position));
    const Entry entry{position.pos_in_zip_directory, position.num_of_file};
    if (entries_.insert_or_assign(name, entry).second) names_.push_back(std::move(name));
  }
}

Bytes ZipArchive::read(std::string_view name) const {
  const auto found = entries_.find(name);
  require(found != entries_.end(), "the archive has no entry {}", quote(name));
  return with_place(
      [&] { return "entry " + quote(name); },
      [&] {
        const Unzipper unzipper(bytes_.view());
        const unz64_file_pos position{found->second.directory_offset, found->second.index};
        unzipper.check(unzGoToFilePos64(unzipper.file(), &position));
        const unz_file_info64 info = unzipper.describe();
        require((info.flag & kEncryptedFlag) == 0,
                "it is encrypted\n  help: zip it again without a password");
        require(info.compression_method == 0 || info.compression_method == Z_DEFLATED,
                "it uses compression method {}\n  help: zip it again with deflate, the usual one",
                info.compression_method);
        unzipper.check(unzOpenCurrentFile(unzipper.file()));
        if (info.compression_method == Z_DEFLATED) {
          return expand_current_entry(unzipper, info.uncompressed_size);
        }
        return bytes_.slice(unzGetCurrentFileZStreamPos64(unzipper.file()), info.uncompressed_size);
      });
}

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
    for (size_t done = 0; done < part.size(); done += kChunkBytes) {
      const std::string_view chunk = part.substr(done, kChunkBytes);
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
