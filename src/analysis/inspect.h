// What a model takes and gives, what it is made of, and where its parts run.
#pragma once

#include <string>
#include <vector>

#include "analysis/inputs.h"
#include "analysis/load.h"
#include "compiler/compile.h"

namespace pippin {

struct Inspection {
  std::string path;
  Format format;
  Program program;  // A source model is compiled, as `compile` would.
  int function = 0;
  // A package is one Core ML partition, though `program` simulates it on the CPU.
  Partitions partitions;
  std::string oldest_os;  // Of a package.
  Notes notes;
};

// If a source model has an open size that `options` does not fix, it is shown for the CPU, with a
// note that asks for the size.
Inspection inspect_model(const LoadedModel& loaded, const CompileOptions& options,
                         const std::string& function = "");

// For a source model that the caller has compiled already.
Inspection inspect_compiled(const LoadedModel& source, const CompiledProgram& compiled,
                            const std::string& function);

std::string to_string(const Inspection& inspection);
std::string to_json(const Inspection& inspection);

}  // namespace pippin
