#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pippin {

// The class names in a UTF-8 file: JSON, YAML, a Python list or dict, a table, numbered lines, or
// one name a line. A class that a blank line or a gap in the numbers skips has an empty name, so
// that later ones keep their places. Throws if there is no label, or if the order is in doubt.
std::vector<std::string> parse_labels(std::string_view contents);

}  // namespace pippin
