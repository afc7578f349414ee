#pragma once

#include <string>
#include <string_view>

namespace pippin {

// `printable` for one of Pippin's own messages that a graph or a file has carried: the breaks
// before its indented lines, such as "  help: ", stay, as do the marks around an option. A user's
// text in it was escaped when it was made.
std::string printable_message(std::string_view message);

}  // namespace pippin
