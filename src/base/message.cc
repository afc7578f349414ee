#include "base/message.h"

#include <algorithm>

#include "base/format.h"

namespace pippin {

std::string printable_message(std::string_view message) {
  static constexpr std::string_view kKept[] = {"\n  ", "⟦", "⟧"};
  std::string result;
  size_t done = 0;
  for (size_t at = 0; at < message.size(); ++at) {
    const auto kept = std::ranges::find_if(
        kKept, [&](std::string_view mark) { return message.substr(at).starts_with(mark); });
    if (kept == std::end(kKept)) continue;
    result += printable(message.substr(done, at - done));
    result += *kept;
    done = at + kept->size();
  }
  return result + printable(message.substr(done));
}

}  // namespace pippin
