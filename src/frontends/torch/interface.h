// Nested inputs and outputs, and the flat names that back ends know them by.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/torch/operand.h"
#include "ir/model.h"

namespace pippin::torch {

// A nesting as torch.utils._pytree writes it, in both kinds of file. Every leaf is a kTensor.
using FieldNames = std::map<std::string, std::vector<std::string>>;  // By named tuple.
Structure parse_tree_spec(std::string_view text, const FieldNames& named_tuples = {});

// PyTorch's pair (args, kwargs) as one dict. `names` lists forward's parameters; if it is too
// short, the positional arguments are "input", or "input.0", "input.1".
Structure keyed_by_parameter(Structure call, const std::vector<std::string>& names);

// One name per leaf: its key path, such as "boxes.0", under `stem` if the path starts with no key.
// A leaf for which `is_tensor` is false becomes a None. An absent structure is a flat tuple.
std::vector<std::string> name_leaves(std::optional<Structure>& structure, std::string_view stem,
                                     const std::vector<bool>& is_tensor);

// Makes graph outputs of what a method returns. Python numbers become scalars.
void add_outputs(Builder& b, const Operands& results, std::optional<Structure>& structure);

// Gives the caller what a method wrote to its inputs: each new value is one more output, such as
// "cache.next". The nesting becomes a tuple of the class kResultWithWrites, which holds the
// method's own result and then these outputs, each keyed by the name of its input.
inline constexpr std::string_view kResultWithWrites = "pippin.ResultWithWrites";
void add_written_inputs(Builder& b, const std::vector<NamedValue>& written, Function& function,
                        Model& model);

// Records a Python value that the export built in, so that a call with another can be refused.
// The metadata entry "pippin.fixed.FUNCTION.NAME" is {"value": 2.0, "optional": false}. Unless
// `is_optional` says otherwise, only a None may be left out of a call.
void add_fixed_argument(Model& model, const Function& function, std::string_view name,
                        const Operand& value, std::optional<bool> is_optional = std::nullopt);

}  // namespace pippin::torch
