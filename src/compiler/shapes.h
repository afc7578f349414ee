// From `--shape` to the values of a function's symbols.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/options.h"
#include "ir/model.h"

namespace pippin {

// Reads "NAME=1x3x640x640" or "NAME=1x1..512". "NAME=" may be left out if there is one input.
ShapeRequest parse_shape_request(std::string_view text);

// One set of input sizes to compile for.
using Sizes = std::vector<Variant::SizeRange>;

// One Sizes for each position among the requests, and always at least one. Each has every symbol
// of the function's inputs: those that no request decides keep their own bounds. Throws if a
// request contradicts its input or another request. Requests for other inputs are ignored.
std::vector<Sizes> resolve_shapes(const Function& function,
                                  const std::vector<ShapeRequest>& requests);

// Each without the symbols that the graph does not mention, leaving out repeats.
std::vector<Sizes> restrict_to(const Graph& graph, const std::vector<Sizes>& sizes);

// Throws if a request is for an input that no function has.
void require_known_inputs(const Model& model, const std::vector<ShapeRequest>& requests);

// Throws, showing the `--shape` to add, if an input has a size with no upper bound.
void require_bounded(const Function& function, const Sizes& sizes);

// A fixed size becomes its value, and a range a symbol with those bounds.
Bindings to_bindings(const Sizes& sizes);

// A copy of the graph for those sizes. If it cannot take them, the Error shows them and the node.
Graph specialize(const Graph& graph, const Sizes& sizes);

// "declared as [3200,1], but the graph gives [n,1]", or nothing if there is no such conflict.
std::optional<std::string> find_stale_shape(const Function& function, const NamedValue& output);

// A warning for each declared output shape that the graph contradicts.
Notes find_stale_output_shapes(const Function& function);

}  // namespace pippin
