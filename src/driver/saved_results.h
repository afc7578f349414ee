// Writing what a command gave to the file that the user named.
#pragma once

#include <string>
#include <string_view>

#include "ir/model.h"

namespace pippin {

// Throws unless the name ends in .npz, or in .npy or .png for a function with one output.
void require_outputs_name(const std::string& path, const Function& function);

// Writes the format that the name says.
void save_outputs(const std::string& path, const NamedTensors& outputs);

// These replace only a file of their own kind, by its name or by its first bytes. Otherwise a
// forgotten value, as in `--html *.onnx`, would cost the user a model.
void save_page(const std::string& path, std::string_view html);
void save_trace(const std::string& path, std::string_view json);

}  // namespace pippin
