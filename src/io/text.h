#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pippin {

// The lines of a text file as UTF-8, without their endings (LF, CRLF or CR). A byte-order mark
// selects UTF-16; without one the bytes are passed on as they are.
std::vector<std::string> text_lines(std::string_view contents);

// Without spaces and tabs at either end.
std::string_view trimmed(std::string_view text);

}  // namespace pippin
