#pragma once

#include <string_view>

namespace pippin {

std::string_view version();  // "0.1.0"

}  // namespace pippin
