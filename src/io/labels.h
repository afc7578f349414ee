#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pippin {

// Class names, one a line, as UTF-8. The text may be UTF-8, UTF-16 or Windows-1252, with any line
// ending. A blank line between labels is a class without a name, so that later ones keep their
// numbers; blank lines at the end are dropped. Throws if there is no label or this is not text.
std::vector<std::string> parse_labels(std::string_view contents);

}  // namespace pippin
