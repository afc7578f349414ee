// Naming, by its first bytes, a file of a format that Pippin does not read.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace pippin {

struct FileKind {
  enum Family : uint8_t { kModel, kPicture, kArchive, kOther };

  Family family;
  std::string_view name;  // With its article: "a WebP picture".
};

std::optional<FileKind> foreign_kind(std::string_view bytes);

// Throws, without a path, for a failed download or for an archive that must be unpacked first.
void refuse_wrapping(std::string_view bytes);

}  // namespace pippin
