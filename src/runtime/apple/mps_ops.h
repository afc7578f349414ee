#pragma once

#include <optional>
#include <string>

#include "ir/compose/arithmetic.h"

namespace pippin::apple {

// A node's result, or why MPSGraph cannot take it. It has neither if MPSGraph can, but the form
// depends on sizes that are still symbols.
struct MpsForm {
  MpsForm() = default;
  MpsForm(Value result) : result(result) {}
  MpsForm(const Term& result) : result(result.value) {}

  Value result;
  std::optional<std::string> reason;
};

// Adds what a node with one result becomes, given its inputs in the types that it works in. If that
// throws it is a bug, and this throws an InternalError.
MpsForm add_mps_ops(Builder& b, Node node, const Values& inputs);

}  // namespace pippin::apple
