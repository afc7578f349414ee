// Finding an op by name, for the text form and the program file.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/op.h"

namespace pippin {

using OpList = std::vector<const OpInfo*>;

template <OpStruct... T>
void add_ops(OpList& list) {
  (list.push_back(&kOpInfo<T>), ...);
}

// The op spelt `name` ("conv", "relu"), with default attributes.
std::optional<Op> make_op(std::string_view name);

// Every spelling, sorted.
std::vector<std::string_view> op_names();

}  // namespace pippin
