#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pippin {

// Class names, one a line. The text is UTF-8, or UTF-16 with a byte-order mark, with any line
// ending. A blank line before a label is a class without a name, so that later ones keep their
// numbers; blank lines at the end are dropped. Throws if there is no label or this is not text.
std::vector<std::string> parse_labels(std::string_view contents);

}  // namespace pippin
