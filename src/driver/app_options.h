// What an app's developer may ask of a package, beyond the model itself.
#pragma once

#include <string>
#include <vector>

#include "compiler/compile.h"
#include "driver/load.h"
#include "io/picture.h"

namespace pippin {

struct AppOptions {
  std::vector<std::string> images;  // Inputs that take a picture, and normalise it themselves.
  PictureOptions picture;
  std::vector<std::string> labels;  // They make it a classifier.

  // What Xcode shows.
  std::string author;
  std::string description;
  std::string license;
  std::string version;

  bool is_empty() const;
};

// Whether `compile_for_app` changes the graph, so that the plain package is of no use to it.
bool needs_own_lowering(const AppOptions& app, const mil::Package* source);

// If `model` was read from a package, the result keeps all of `source` that `app` does not replace.
// `plain` is `model` compiled with `options`. It may be null if `needs_own_lowering`.
CompiledPackage compile_for_app(Model model, CompileOptions options, const AppOptions& app,
                                const mil::Package* source, const CompiledPackage* plain);

// `source` ready to run, and taking pictures wherever the package that was compiled from it does.
Program runnable_like(const LoadedModel& source, const LoadedModel& compiled);

}  // namespace pippin
