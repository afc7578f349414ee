#define FMT_HEADER_ONLY
#define FMT_STATIC_THOUSANDS_SEPARATOR ','  // Without it, an app carries the code for locales.
#include <fmt/format.h>

#include "base/format.h"

namespace pippin {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace pippin
