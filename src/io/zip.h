// Zip archives, zip64 included: .npz, .pt2 and zipped packages. Nothing is ever unpacked to disk.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/output_file.h"

namespace pippin {

// Whether the bytes start as an archive does.
bool is_zip(std::string_view bytes);

class ZipArchive {
 public:
  // The most that an archive's compressed entries may expand to, together.
  static constexpr uint64_t kMaxExpandedBytes = uint64_t{8} << 30;

  // Reads the directory. Throws an Error, without a path, if it is damaged or over the limit.
  explicit ZipArchive(Bytes bytes);

  // The files, in the archive's order and without folders. Of two with one name the last counts.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }

  // A stored entry is a slice of the archive, untouched and so without a checksum test. A deflated
  // one is expanded and tested on each call. Throws an Error that names the entry.
  Bytes read(std::string_view name) const;

 private:
  struct Entry {
    bool encrypted;
    int method;
    uint32_t checksum;
    uint64_t stored_size;
    uint64_t size;
    uint64_t header_offset;
  };

  Bytes read(const Entry& entry) const;

  Bytes bytes_;
  std::vector<std::string> names_;
  std::map<std::string, Entry, std::less<>> entries_;
};

// Writes stored entries, the same bytes every time. The file appears only on `commit`.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path);

  // Adds a file that holds `parts`, one after another.
  void add(const std::string& name, std::initializer_list<std::string_view> parts);
  void commit();

 private:
  std::string path_;
  StagedOutput staged_;
  FileWriter file_;
  std::string directory_;
  uint64_t entry_count_ = 0;
};

}  // namespace pippin
