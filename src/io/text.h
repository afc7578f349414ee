#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pippin {

// A text file's contents without UTF-8's byte-order mark. Throws if it has UTF-16's.
std::string_view utf8_text(std::string_view contents);

// The lines of `utf8_text`, without their endings (LF, CRLF or CR).
std::vector<std::string> text_lines(std::string_view contents);

// Without spaces and tabs at either end.
std::string_view trimmed(std::string_view text);

}  // namespace pippin
