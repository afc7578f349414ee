#include "base/version.h"

namespace pippin {

std::string_view version() { return PIPPIN_VERSION; }

}  // namespace pippin
