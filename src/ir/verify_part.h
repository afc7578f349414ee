#pragma once

#include <set>
#include <string>

#include "ir/graph.h"

namespace pippin {

// `verify` for a region or a partition, which may mention symbols that the graph around it binds.
void verify_part(const Graph& graph, std::set<std::string> outer_symbols);

}  // namespace pippin
