// Writing a compiled model.
#pragma once

#include <optional>
#include <string>

#include "compiler/summary.h"
#include "driver/compilation.h"

namespace pippin {

struct Saved {
  std::string path;
  Form form = Form::kPackage;
  int64_t bytes = 0;
  Notes notes;
  PrecisionReport precision;
  std::optional<CompressionReport> compression;

  // Of the first function. A package is one partition, whose nodes count its operations.
  Partitions partitions;
  Summary summary;  // Only of a program.
};

// Writes the form that the path names. `bundle` holds inputs to store in a program, along with what
// the source model gives for them.
Saved save(Compilation& compilation, const std::string& path,
           const std::vector<Tensors>& bundle = {});

}  // namespace pippin
