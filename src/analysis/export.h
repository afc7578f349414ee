// Compiling a loaded model to a file.
#pragma once

#include <optional>
#include <string>

#include "analysis/app_options.h"
#include "analysis/inputs.h"
#include "analysis/load.h"

namespace pippin {

struct Exported {
  std::string path;
  int64_t bytes = 0;
  std::string summary;  // Lines that say what runs where.
  Notes notes;
  Partitions partitions;  // Of the first function.
  std::optional<coreml::Compression> compression;
  std::optional<double> psnr_db;  // Of the worst output, once `measure_compression` has run.
};

// Throws unless the path ends in .mlpackage or .pippin. True for the first.
bool names_package(std::string_view path);

CompiledProgram compile_model(const LoadedModel& loaded, const CompileOptions& options);

// `bundle` holds inputs to store in a program, along with what the source model gives for them.
Exported export_model(const LoadedModel& loaded, const CompileOptions& options,
                      const std::string& path, const std::vector<Tensors>& bundle = {},
                      const AppOptions& app = {});

// For a `program` that `compile_model` has already made of `loaded`.
void save_program(const LoadedModel& loaded, const Program& program, const std::string& path,
                  const std::vector<Tensors>& bundle);

// Simulates the written package beside its source, on seeded inputs unless there are others, and
// adds the result to the summary.
void measure_compression(const LoadedModel& package, const LoadedModel& source,
                         std::optional<Tensors> inputs, Exported& exported);

std::string to_json(const Exported& exported);

}  // namespace pippin
