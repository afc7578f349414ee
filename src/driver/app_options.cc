#include "driver/app_options.h"

#include <algorithm>
#include <sstream>

#include "base/require.h"
#include "compiler/coreml/app_features.h"
#include "compiler/passes/optimize.h"
#include "driver/carry_over.h"
#include "frontends/coreml/import.h"
#include "mil/opset.h"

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

// An input that is an image already does its own normalisation.
void take_pictures(Model& model, const AppOptions& app, const CarriedFunction* carried,
                   std::vector<ShapeRequest>& shapes) {
  for (const std::string& input : app.images) {
    require(std::ranges::count(app.images, input) == 1, "⟦image⟧ names {} twice", quote(input));
    if (carried && carried->is_image(input)) {
      require(app.picture.mean == PictureOptions().mean && app.picture.std == PictureOptions().std,
              "input {} is an image already, and the package scales its pixels itself\n"
              "  help: leave out ⟦mean⟧ and ⟦std⟧, or compile the source model",
              quote(input));
      continue;
    }
    coreml::take_pixels(model.functions[0], input, app.picture, shapes);
    model.metadata[std::string(kMeanKey) + input] = join(app.picture.mean, " ");
    model.metadata[std::string(kStdKey) + input] = join(app.picture.std, " ");
  }
}

// `scores` describes each output of the graph that `function` was compiled from.
void add_classes(mil::Function& function, const coreml::Labels& labels,
                 const std::vector<coreml::ClassScores>& scores, Notes& notes) {
  const size_t output = coreml::find_scores(
      function, std::visit([](const auto& list) { return std::ssize(list); }, labels));
  coreml::add_classifier(
      function,
      {.scores = function.output_features[output], .are = scores[output], .labels = labels});
  if (scores[output].kind == coreml::ClassScores::Kind::kLogits)
    notes.push_back(make_note("softmax-added",
                              "a softmax turns the scores into the classifier's probabilities"));
}

// Moves what the reader put into the metadata back to the package's own fields.
void describe(mil::Package& package, const AppOptions& app, bool has_source) {
  for (const auto& [key, field] : coreml::kDescriptionKeys) {
    if (auto entry = package.metadata.extract(std::string(key))) package.*field = entry.mapped();
  }
  if (!app.author.empty()) package.author = app.author;
  if (!app.description.empty()) package.description = app.description;
  if (!app.license.empty()) package.license = app.license;
  if (!app.version.empty()) package.version = app.version;
  if (!has_source) return;
  std::erase_if(package.metadata, [](const auto& entry) {
    return entry.first == coreml::kLabelsKey || entry.first.starts_with(coreml::kImageKeyPrefix);
  });
}

}  // namespace

bool AppOptions::is_empty() const {
  return images.empty() && labels.empty() && (author + description + license + version).empty();
}

bool needs_own_lowering(const AppOptions& app, const mil::Package* source) {
  return source != nullptr || !app.images.empty();
}

CompiledPackage compile_for_app(Model model, CompileOptions options, const AppOptions& app,
                                const mil::Package* source, const CompiledPackage* plain) {
  require(model.functions.size() == 1 || (app.images.empty() && app.labels.empty()),
          "⟦image⟧ and ⟦labels⟧ need a model with one function, and this has {}",
          model.functions.size());
  std::vector<CarriedFunction> carried;
  for_each_function(model, [&](Function& function) {
    if (source) carried.emplace_back(*source, source->functions[carried.size()], function, options);
  });
  take_pictures(model, app, source ? carried.data() : nullptr, options.shapes);
  std::vector<std::optional<coreml::Labels>> labels(model.functions.size());
  std::vector<std::vector<coreml::ClassScores>> scores(model.functions.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    if (source) labels[i] = carried[i].labels();
    if (!app.labels.empty()) labels[i] = coreml::distinct_labels(app.labels);
    if (labels[i]) scores[i] = coreml::describe_scores(model.functions[i].graph);
  }

  CompiledPackage compiled =
      needs_own_lowering(app, source) ? compile_package(std::move(model), options) : *plain;
  mil::Package& package = compiled.package;
  for (const std::string& input : app.images) {
    if (app.picture.bgr || !source || !carried[0].is_image(input))
      coreml::declare_image(package.functions[0], input, app.picture.bgr);
  }
  for (size_t i = 0; i < package.functions.size(); ++i) {
    mil::Function& function = package.functions[i];
    if (labels[i] && !(source && carried[i].restore_classifier(function, *labels[i])))
      add_classes(function, *labels[i], scores[i], compiled.notes);
    if (source) carried[i].restore_features(function, options, compiled.notes);
  }
  if (source && source->neural_network) {
    compiled.notes.push_back(make_note(
        "network-converted", format_text("the NeuralNetwork is now an ML Program, which needs {}",
                                         mil::oldest_os(options.opset))));
  }
  describe(package, app, source != nullptr);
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
