#include "runtime/delegate.h"

namespace pippin {

Delegates system_delegates() { return {}; }

}  // namespace pippin
