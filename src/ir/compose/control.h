// Building If and Loop nodes: the regions, their captures and the result types.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace pippin {

using BranchBuilder = std::function<Values(Builder&)>;

// Branches may use enclosing values, and must agree in result count, types and ranks. If the
// condition is constant, the branch taken is built in place and the other not at all.
Values build_if(Builder& b, Value condition, const BranchBuilder& then_branch,
                const BranchBuilder& else_branch);

// (builder, iteration, carried) -> go on, carried..., scanned...
// It is called again, with symbols for those axes, if a carried value turns out to change size.
using BodyBuilder = std::function<Values(Builder&, Value, const Values&)>;

// `limit` and `go_on` may be absent.
Values build_loop(Builder& b, Value limit, Value go_on, const Values& carried,
                  const BodyBuilder& body);

}  // namespace pippin
