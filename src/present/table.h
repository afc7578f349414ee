#pragma once

#include <string>
#include <vector>

namespace pippin {

using Table = std::vector<std::vector<std::string>>;

// Indented lines with aligned columns. Cells may hold users' names: they are made printable.
std::string format_table(const Table& rows);

}  // namespace pippin
