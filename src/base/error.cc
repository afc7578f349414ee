#include "base/error.h"

#include "base/require.h"

namespace pippin {

Error Error::at(std::string_view place) const {
  return Error(fmt::format("{}: {}", place, what()));
}

void throw_internal_error(const char* condition, const char* file, int line) {
  throw InternalError(fmt::format("{}:{}: check failed: {}", file, line, condition));
}

void throw_error(fmt::string_view message, fmt::format_args arguments) {
  throw Error(fmt::vformat(message, arguments));
}

}  // namespace pippin
