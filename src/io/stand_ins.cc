#include "io/stand_ins.h"

#include <cctype>
#include <string>

#include "base/require.h"

namespace pippin {

void refuse_stand_in(std::string_view contents) {
  require(!contents.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the file itself\n"
          "  help: run `git lfs pull`, or download the file itself");
  std::string start(contents.substr(contents.starts_with("\xEF\xBB\xBF") ? 3 : 0, 64));
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  require(
      !start.starts_with("<!doctype") && !start.starts_with("<html") && !start.starts_with("<!--"),
      "this is an HTML page, not the file itself\n"
      "  help: download the raw file, not the page about it");
}

}  // namespace pippin
