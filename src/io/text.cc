#include "io/text.h"

#include <algorithm>

#include "base/require.h"

namespace pippin {

std::string_view utf8_text(std::string_view contents) {
  require(!contents.starts_with("\xFF\xFE") && !contents.starts_with("\xFE\xFF"),
          "this text is UTF-16\n  help: save it as UTF-8");
  return contents.substr(contents.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::vector<std::string> text_lines(std::string_view contents) {
  contents = utf8_text(contents);
  std::vector<std::string> lines;
  while (!contents.empty()) {
    lines.emplace_back(contents.substr(0, contents.find_first_of("\r\n")));
    contents.remove_prefix(lines.back().size());
    if (contents.starts_with('\r')) contents.remove_prefix(1);
    if (contents.starts_with('\n')) contents.remove_prefix(1);
  }
  return lines;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace pippin
