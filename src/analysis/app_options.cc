#include "analysis/app_options.h"

#include <algorithm>
#include <sstream>

#include "base/require.h"
#include "compiler/coreml/app_features.h"
#include "compiler/passes/optimize.h"

namespace pippin {
namespace {

// With an input's name after them, these metadata keys hold the numbers that were folded in.
constexpr std::string_view kMeanKey = "pippin.mean.";
constexpr std::string_view kStdKey = "pippin.std.";

std::vector<float> recorded_numbers(const Model& model, std::string_view key,
                                    const std::string& input) {
  std::vector<float> numbers;
  const auto entry = model.metadata.find(std::string(key) + input);
  if (entry == model.metadata.end()) return numbers;
  std::istringstream text(entry->second);
  for (float number = 0; text >> number;) numbers.push_back(number);
  return numbers;
}

}  // namespace

bool AppOptions::is_empty() const {
  return images.empty() && labels.empty() && !weights &&
         (author + description + license + version).empty();
}

AppPackage compile_for_app(Model model, CompileOptions options, const AppOptions& app) {
  if (app.weights) coreml::require_weight_format(*app.weights, options.opset);
  require(model.functions.size() == 1 || (app.images.empty() && app.labels.empty()),
          "--image and --labels need a model with one function, and this has {}",
          model.functions.size());
  for (const std::string& input : app.images) {
    require(std::ranges::count(app.images, input) == 1, "--image names {} twice", quote(input));
    coreml::take_pixels(model.functions[0], input, app.picture, options.shapes);
    model.metadata[std::string(kMeanKey) + input] = join(app.picture.mean, " ");
    model.metadata[std::string(kStdKey) + input] = join(app.picture.std, " ");
  }

  AppPackage compiled{compile_package(std::move(model), options)};
  mil::Package& package = compiled.package;
  for (const std::string& input : app.images)
    coreml::declare_image(package.functions[0], input, app.picture.bgr);
  if (!app.labels.empty() && coreml::add_classifier(package.functions[0], app.labels)) {
    compiled.notes.emplace_back("a softmax turns the scores into the classifier's probabilities");
  }
  if (app.weights) compiled.compression = coreml::compress_weights(package, *app.weights);
  package.author = app.author;
  package.description = app.description;
  package.license = app.license;
  package.version = app.version;
  return compiled;
}

Program runnable_like(const LoadedModel& source, const LoadedModel& compiled) {
  std::optional<Model> model;
  for (const NamedValue& input : source.function("").inputs()) {
    const PictureOptions picture{recorded_numbers(compiled.model(), kMeanKey, input.name),
                                 recorded_numbers(compiled.model(), kStdKey, input.name)};
    if (picture.mean.empty() || !recorded_numbers(source.model(), kMeanKey, input.name).empty())
      continue;
    if (!model) model = source.model().clone();
    std::vector<ShapeRequest> no_requests;
    about_file(source.path,
               [&] { coreml::take_pixels(model->functions[0], input.name, picture, no_requests); });
  }
  if (!model) return runnable(source);
  optimize(model->functions[0].graph);
  return Program(std::move(*model));
}

}  // namespace pippin
