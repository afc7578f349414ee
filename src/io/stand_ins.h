#pragma once

#include <string_view>

namespace pippin {

// Throws, without a path, if this is what a download gave in place of the file: a Git LFS pointer
// or a web page.
void refuse_stand_in(std::string_view contents);

}  // namespace pippin
