#include "io/stand_ins.h"

#include <strings.h>

#include <algorithm>

#include "base/require.h"

namespace pippin {

void refuse_stand_in(std::string_view contents) {
  require(!contents.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the file itself\n"
          "  help: run `git lfs pull`, or download the file itself");
  constexpr std::string_view kPage = "<!doctype html";
  contents.remove_prefix(
      std::min(contents.substr(0, 64).find_first_not_of(" \r\n"), contents.size()));
  require(contents.size() < kPage.size() ||
              strncasecmp(contents.data(), kPage.data(), kPage.size()) != 0,
          "this is an HTML page, not the file itself\n"
          "  help: download the raw file, not the page about it");
}

}  // namespace pippin
