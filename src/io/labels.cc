#include "io/labels.h"

#include <algorithm>

#include "base/require.h"
#include "io/stand_ins.h"
#include "io/text.h"

namespace pippin {

std::vector<std::string> parse_labels(std::string_view contents) {
  refuse_stand_in(contents);
  std::vector<std::string> labels;
  for (const std::string& line : text_lines(contents)) {
    std::string& label = labels.emplace_back(trimmed(line));
    std::replace(label.begin(), label.end(), '\t', ' ');
    require(printable(label) == label,
            "line {} is not UTF-8 text: {}\n  help: save the labels as UTF-8, one a line",
            labels.size(), quote(label));
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  require(!labels.empty(), "there are no labels in it\n  help: write one class name a line");
  return labels;
}

}  // namespace pippin
