// Options that several commands share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/check/check.h"
#include "analysis/driver.h"
#include "cli/command.h"
#include "runtime/session.h"

namespace pippin::cli {

void print_notes(const Notes& notes);  // To standard error.

std::vector<std::string> read_labels(const std::string& path);

struct ModelFlags {
  std::string path;
  std::string function;
  bool json = false;

  void declare(Options options, const std::string& names = "model");
  LoadedModel load() const;  // Prints the front end's notes.
};

struct CompileFlags {
  std::string backends;
  std::string min_os;
  std::string precision = "auto";
  std::vector<std::string> fp32_layers;
  std::vector<std::string> shapes;
  std::vector<std::string> cpu_ops;
  std::vector<std::string> cpu_nodes;
  bool require_full = false;
  bool keep_small_partitions = false;

  void declare(Options options);
  CompileRequest resolve(const Function& function) const;
  // Needs no model, since that may be too broken to load.
  CheckOptions for_check() const;
};

struct InputFlags {
  std::vector<std::string> files;
  std::string mean;
  std::string std;
  bool bgr = false;

  void declare(Options options);
  PictureOptions picture() const;
  // Nothing if no input was named.
  std::optional<Tensors> read(const LoadedModel& loaded, const Function& function,
                              const std::vector<ShapeRequest>& shapes) const;
};

struct AppFlags {
  AppOptions options;
  std::string labels;
  std::string weights;

  void declare(Options to);
  AppOptions resolve(const InputFlags& inputs) const;
};

struct SessionFlags {
  int threads = 0;
  bool simulate = false;
  bool strict = false;
  bool self_check = false;

  void declare(Options options);
  // A source model runs on the CPU in its own precision, unless a back end is asked for.
  Session open(const LoadedModel& loaded, const ModelFlags& model, const CompileFlags& compile,
               const Tensors& inputs) const;
};

void declare_threads(Options options, int& threads);

}  // namespace pippin::cli
