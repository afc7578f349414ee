// The marks by which the reader and the writer of zip archives know each record.
#pragma once

#include <cstdint>
#include <string_view>

namespace pippin {

inline constexpr std::string_view kLocalHeader = "PK\3\4", kDirectoryEntry = "PK\1\2",
                                  kEnd = "PK\5\6", kEnd64 = "PK\6\6", kEnd64Locator = "PK\6\7";
inline constexpr uint16_t kZip64Tag = 1;  // Of an extra field.
inline constexpr uint16_t kStored = 0;    // The method of an entry without compression.

}  // namespace pippin
