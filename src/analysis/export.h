// Compiling a loaded model to a file.
#pragma once

#include <optional>
#include <string>

#include "analysis/driver.h"

namespace pippin {

struct Exported {
  std::string path;
  int64_t bytes = 0;
  std::string summary;  // Lines that say what runs where.
  Notes notes;
  Partitions partitions;  // Of the first function.
  PrecisionReport precision;
  std::optional<coreml::Compression> compression;
  std::optional<TrialResult> compressed;
};

// Throws unless the path ends in .mlpackage or .pippin. True for the first.
bool names_package(std::string_view path);

// `bundle` holds inputs to store in a program, along with what the source model gives for them.
Exported export_model(const LoadedModel& loaded, const CompileRequest& request,
                      const std::string& path, const std::vector<Tensors>& bundle = {});

// For a `program` that `build_program` has already made of `loaded`.
void save_program(const LoadedModel& loaded, const Program& program, const std::string& path,
                  const std::vector<Tensors>& bundle);

std::string to_json(const Exported& exported);

}  // namespace pippin
