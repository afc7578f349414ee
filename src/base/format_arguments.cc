#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include "base/format.h"

namespace pippin {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace pippin
