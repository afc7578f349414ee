// Linear systems, on the last two axes. Batch axes broadcast.
#pragma once

#include "ir/builder.h"

namespace pippin {

// The x for which matrices @ x = right.
Value solve(Builder& b, Value matrices, Value right);
Value inverse(Builder& b, Value matrices);

}  // namespace pippin
