#include "present/table.h"

#include <algorithm>

#include "base/format.h"

namespace pippin {

std::string format_table(const Table& rows) {
  constexpr size_t kWidest = 48;  // One very long name should not push every row aside.
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(row[i].size(), kWidest));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text += format_text("  {:{}}", printable(row[i]), widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace pippin
