#include "io/labels.h"

#include <algorithm>

#include "base/require.h"
#include "io/file_kind.h"
#include "io/labels/forms.h"
#include "io/text.h"

namespace pippin {
namespace {

labels::Names read_any_form(std::string_view text, const labels::Lines& lines) {
  if (auto names = labels::read_document(text, lines)) return *std::move(names);
  if (auto names = labels::read_table(lines)) return *std::move(names);
  if (auto names = labels::read_numbered_lines(lines)) return *std::move(names);
  labels::Names names;
  for (const std::string& line : lines) names.push_back(labels::unquoted(line));
  while (!names.empty() && names.back().empty()) names.pop_back();
  return names;
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](char c) { return c == '\t' || c == '\n' || c == '\r'; }, ' ');
  return std::string(trimmed(text));
}

}  // namespace

std::vector<std::string> parse_labels(std::string_view contents) {
  refuse_wrapping(contents);
  const labels::Lines lines = text_lines(contents);
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string line = on_one_line(lines[i]);
    if (printable(line) == line) continue;
    fail("line {} is not UTF-8 text: {}\n  help: save it as UTF-8", i + 1, quote(line));
  }
  labels::Names names = read_any_form(utf8_text(contents), lines);
  for (std::string& name : names) name = printable(on_one_line(name));
  require(!names.empty(), "there are no labels in it\n  help: write one class name a line");
  return names;
}

}  // namespace pippin
