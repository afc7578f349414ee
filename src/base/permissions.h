#pragma once

#include <string>

namespace pippin {

// Gives `to` the owner, group, mode and access list of `from`, or of what that links to. Whatever
// the system does not allow leaves `to` the more private of the two.
void copy_permissions(const std::string& from, const std::string& to);

}  // namespace pippin
