// What ExecuTorch's Core ML back end stores in a program: a flattened folder with a package in it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontends/torch/executorch/program.h"
#include "mil/package.h"

namespace pippin::torch {

inline constexpr std::string_view kCoreMlBackend = "CoreMLBackend";

struct CoreMlDelegate {
  mil::Files files;      // No path leaves the folder.
  std::string function;  // Empty unless several methods share the package.
  // The package's features, in the order of the call's arguments.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
};

CoreMlDelegate read_coreml_delegate(const Bytes& payload, const ExecutorchProgram& program);

}  // namespace pippin::torch
