// The two JSON documents of a package: its manifest, and the record of the source's interface.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "mil/program.h"

namespace pippin::mil {

// Where the model lies within kDataFolder.
std::string root_model_path(std::string_view manifest);

// The user-defined metadata entry that holds each function's source ports.
inline constexpr std::string_view kInterfaceKey = "pippin.interface";

std::string write_source_ports(const std::vector<Function>& functions);  // Empty if there are none.
void read_source_ports(std::string_view record, std::vector<Function>& functions);

}  // namespace pippin::mil
