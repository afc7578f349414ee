#pragma once

#include <vector>

#include "base/require.h"
#include "ir/dim.h"

namespace pippin::eval {

// A shape such as [n*m] or [floor(n/2)] does not decide its symbols, so some may have no value.
inline void require_bound(const std::vector<Dim>& symbols, const Bindings& bindings) {
  for (const Dim& symbol : symbols) {
    require(bindings.contains(symbol.name()),
            "the shapes of the inputs do not decide size {}\n"
            "  help: export the model with that size as a whole axis of some input",
            symbol);
  }
}

}  // namespace pippin::eval
