#include "base/message.h"

#include "base/format.h"

namespace pippin {

std::string printable_message(std::string_view message) {
  std::string result;
  for (size_t end; (end = message.find("\n  ")) != std::string_view::npos;) {
    result += printable(message.substr(0, end)) + '\n';
    message.remove_prefix(end + 1);
  }
  return result + printable(message);
}

}  // namespace pippin
