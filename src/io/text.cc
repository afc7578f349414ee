#include "io/text.h"

#include <iconv.h>

#include <algorithm>

#include "base/require.h"

namespace pippin {
namespace {

std::string utf16_to_utf8(std::string source) {
  std::string text(source.size() * 3 / 2, '\0');
  char *in = source.data(), *out = text.data();
  size_t in_left = source.size(), out_left = text.size();
  const iconv_t converter = iconv_open("UTF-8", "UTF-16");
  require(reinterpret_cast<intptr_t>(converter) != -1,
          "this system cannot read UTF-16\n  help: save the file as UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  require(in_left == 0, "byte {} is not valid UTF-16\n  help: save the file as UTF-8",
          source.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

std::vector<std::string> text_lines(std::string_view contents) {
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) {
    const std::string text = utf16_to_utf8(std::string(contents));
    return text_lines(text);
  }
  if (contents.starts_with("\xEF\xBB\xBF")) contents.remove_prefix(3);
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
