#pragma once

#include <string>
#include <string_view>

#include "base/format.h"

namespace pippin {

// Like `quote`, but never shortened, so that the user can find and copy the path.
inline std::string quote_path(std::string_view path) { return "'" + printable(path) + "'"; }

}  // namespace pippin
