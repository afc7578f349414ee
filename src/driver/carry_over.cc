#include "driver/carry_over.h"

#include <algorithm>

#include "base/require.h"
#include "compiler/coreml/app_features.h"
#include "compiler/coreml/builder.h"
#include "compiler/coreml/editor.h"
#include "compiler/coreml/state.h"
#include "frontends/coreml/import.h"
#include "ir/builder.h"
#include "ir/copy.h"
#include "ir/ops/index.h"
#include "ir/ops/reduce.h"
#include "mil/opset.h"

namespace pippin {
namespace {

using mil::Feature;

constexpr size_t kMostEnumeratedShapes = 128;

bool is_flexible(const Feature& feature) {
  return !feature.enumerated_shapes.empty() || !feature.size_ranges.empty();
}

void copy_sizes(const Feature& from, Feature& to) {
  to.shape = from.shape;
  to.enumerated_shapes = from.enumerated_shapes;
  to.size_ranges = from.size_ranges;
}

bool allows(const std::vector<Feature::SizeRange>& ranges, const Ints& shape) {
  return std::ranges::equal(ranges, shape, [](const Feature::SizeRange& range, int64_t size) {
    return range.min <= size && size <= range.max;
  });
}

// By the name that a graph gives each: that of its port, or without one its own.
std::map<std::string, const Feature*> by_port(const std::vector<Feature>& features,
                                              const std::vector<mil::SourcePort>& ports) {
  std::map<std::string_view, std::string_view> names;
  for (const mil::SourcePort& port : ports) names[port.feature] = port.name;
  std::map<std::string, const Feature*> result;
  for (const Feature& feature : features) {
    const auto name = names.find(feature.name);
    result.emplace(name == names.end() ? feature.name : std::string(name->second), &feature);
  }
  return result;
}

void require_target(const mil::Function& source, mil::Opset opset) {
  const auto needs = [&](const Feature& feature, std::string_view what, mil::Opset since,
                         std::string_view option) {
    require(opset >= since, "{} is {}, which needs {}\n  help: leave out ⟦min_os⟧, or give {}",
            quote(feature.name), what, mil::oldest_os(since), option);
  };
  for (const Feature& state : source.state_features)
    needs(state, "Core ML state", mil::Opset::kCoreML8, "ios18");
  for (const auto* features : {&source.input_features, &source.output_features}) {
    for (const Feature& feature : *features) {
      if (feature.kind == Feature::Kind::kImage && feature.dtype == DType::kF16)
        needs(feature, "an image of 16-bit floats", mil::Opset::kCoreML6, "ios16");
    }
  }
}

void require_tensor(const Feature& feature, std::string_view role) {
  require(feature.kind == Feature::Kind::kArray || feature.kind == Feature::Kind::kImage,
          "{} {} is a single number, and an ML Program has only arrays, images and classes\n"
          "  help: compile to a .pippin",
          role, quote(feature.name));
}

// Why the inputs' lists of shapes cannot all be kept, or nothing if they can.
std::optional<std::string_view> find_obstacle(const std::vector<size_t>& lengths,
                                              mil::Opset opset) {
  if (lengths.empty()) return std::nullopt;
  if (std::ranges::max(lengths) > kMostEnumeratedShapes) return "Core ML lists at most 128 shapes";
  if (lengths.size() > 1 && opset < mil::Opset::kCoreML8)
    return "before iOS 18, Core ML lists shapes for one input only";
  if (std::ranges::min(lengths) != std::ranges::max(lengths))
    return "Core ML pairs the listed shapes by position, and the lists differ in length";
  return std::nullopt;
}

void restore_kind(const Feature& source, Feature& feature, std::string_view role, Notes& notes) {
  if (!source.description.empty()) feature.description = source.description;
  if (source.kind == Feature::Kind::kImage && feature.kind == Feature::Kind::kArray) {
    feature.kind = source.kind;
    feature.colors = source.colors;
  }
  if (feature.name != source.name) {
    notes.push_back(make_note(
        "feature-renamed", format_text("{} {} is now {}, because an ML Program allows fewer names",
                                       role, quote(source.name), quote(feature.name))));
  }
  if (feature.kind == Feature::Kind::kArray && feature.dtype != source.dtype) {
    notes.push_back(make_note("feature-retyped",
                              format_text("{} {} is now {}, because the target has no arrays of {}",
                                          role, quote(feature.name), feature.dtype, source.dtype)));
  }
}

// A package's input has its feature's type already.
void remove_feature_range_checks(Graph& graph) {
  graph = copy_graph_without(graph, [](Node node) {
    return node.result_count() == 0 && node.source().op_type == coreml::kFeatureRangeCheck;
  });
}

// The probabilities among which a classifier's label is the best.
Value probabilities_behind(Value label) {
  if (label.producer().as<Gather>()) label = label.producer().input(1);
  require(label.producer().as<ArgReduce>() != nullptr,
          "the classifier's label does not depend on its inputs");
  return label.producer().input(0);
}

}  // namespace

mil::Opset target_of(const mil::Package& package) {
  if (package.neural_network) return mil::kOldestOpset;
  auto opset = static_cast<mil::Opset>(std::clamp(package.specification_version,
                                                  mil::specification_version(mil::kOldestOpset),
                                                  mil::specification_version(mil::kNewestOpset)));
  for (const mil::Function& function : package.functions) opset = std::max(opset, function.opset);
  return opset;
}

CarriedFunction::CarriedFunction(const mil::Package& package, const mil::Function& source,
                                 Function& function, const CompileOptions& options)
    : source_(source),
      inputs_(by_port(source.input_features, source.source_inputs)),
      outputs_(by_port(source.output_features, source.source_outputs)),
      labels_(coreml::find_labels(package, source)) {
  require_target(source, options.opset);
  for (const Feature& feature : source.input_features) require_tensor(feature, "input");
  for (const Feature& feature : source.output_features) {
    const bool classifies =
        feature.name == source.predicted_label || feature.name == source.predicted_probabilities;
    if (!labels_ || !classifies) require_tensor(feature, "output");
  }
  for (size_t i = function.inputs().size(); i < function.graph.inputs().size(); ++i) {
    const auto& [name, value] = function.graph.inputs()[i];
    require(source.state_features.empty() || (value.dtype() == DType::kF16 && value.rank() > 0),
            "state {} is {}, and Core ML keeps only fp16 arrays\n  help: compile to a .pippin",
            quote(name), value.type());
  }
  remove_feature_range_checks(function.graph);
  if (labels_) take_out_classifier(function);
}

const Feature* CarriedFunction::find_source(const std::string& port, bool is_input) const {
  const FeaturesByPort& features = is_input ? inputs_ : outputs_;
  const auto found = features.find(port);
  return found == features.end() ? nullptr : found->second;
}

bool CarriedFunction::is_image(const std::string& input) const {
  const Feature* feature = find_source(input, /*is_input=*/true);
  return feature && feature->kind == Feature::Kind::kImage;
}

void CarriedFunction::take_out_classifier(Function& function) {
  const size_t count = function.outputs().size();
  std::vector<mil::SourcePort> ports;
  std::vector<NamedValue> outputs;
  Builder b(function.graph);
  b.set_source(Source{.name = "scores", .op_type = "classify"});
  for (size_t i = 0; i < function.graph.outputs().size(); ++i) {
    auto [name, value] = function.graph.outputs()[i];
    const Feature* feature = i < count ? find_source(name, /*is_input=*/false) : nullptr;
    if (feature)
      ports.push_back({name, feature->name, value.dtype(), coreml::declared_shape(value.shape())});
    if (feature && feature->name == source_.predicted_probabilities) continue;
    if (feature && feature->name == source_.predicted_label) {
      const Value scores = probabilities_behind(value);
      value = b.cast(b.reshape(scores, {1, scores.dim(0)}), DType::kF32);
    }
    outputs.push_back({name, value});
  }
  // Where Pippin added the classes, the graph has only the scores.
  if (std::ranges::count(ports, source_.predicted_label, &mil::SourcePort::feature) == 0) return;
  classifier_ports_ = std::move(ports);
  function.graph.set_outputs(std::move(outputs));
  function.graph.remove_dead_nodes();
}

bool CarriedFunction::restore_classifier(mil::Function& compiled,
                                         const coreml::Labels& labels) const {
  if (classifier_ports_.empty()) return false;
  const auto port_of = [&](const std::string& feature) {
    return std::ranges::find(classifier_ports_, feature, &mil::SourcePort::feature);
  };
  std::vector<mil::SourcePort>& ports = compiled.source_outputs;
  const mil::SourcePort& label = *port_of(source_.predicted_label);
  const auto slot = std::ranges::find(ports, label.name, &mil::SourcePort::name);
  coreml::Classifier classifier{.scores = compiled.output_features[slot - ports.begin()],
                                .are = {coreml::ClassScores::Kind::kProbabilities},
                                .labels = labels,
                                .label_name = label.feature};
  if (!source_.predicted_probabilities.empty())
    classifier.probabilities_name = source_.predicted_probabilities;
  const auto count = std::visit([](const auto& list) { return std::ssize(list); }, labels);
  require(count == classifier.scores.shape.back(),
          "there are {}, but the classifier has {} classes", count_of(count, "label"),
          classifier.scores.shape.back());

  // Layers are often named after the outputs that they gave, and must give those names up.
  coreml::Editor editor(compiled);
  editor.drop_output(classifier.scores.name);
  const std::string scores = editor.declare("classifier_scores", {}).name;
  editor.rename(std::exchange(classifier.scores.name, scores), scores);
  for (const std::string& name : {classifier.label_name, classifier.probabilities_name})
    editor.rename(mil::legal_name(name), editor.declare(name + "_layer", {}).name);
  coreml::add_classifier(compiled, classifier);

  *slot = label;
  slot->feature = compiled.predicted_label;
  if (const auto all = port_of(source_.predicted_probabilities); all != classifier_ports_.end()) {
    ports.insert(ports.begin() + (all - classifier_ports_.begin()), *all)->feature =
        compiled.predicted_probabilities;
  }
  const auto position = [&](const std::string& feature) {
    return std::ranges::find(ports, feature, &mil::SourcePort::feature) - ports.begin();
  };
  std::ranges::sort(compiled.body.outputs, {}, position);
  std::ranges::sort(compiled.output_features, {},
                    [&](const Feature& feature) { return position(feature.name); });
  return true;
}

void CarriedFunction::restore_inputs(mil::Function& compiled, const CompileOptions& options,
                                     Notes& notes) const {
  std::vector<std::pair<const Feature*, Feature*>> lists;
  std::vector<size_t> lengths;
  for (size_t i = 0; i < compiled.input_features.size(); ++i) {
    Feature& feature = compiled.input_features[i];
    const std::string& port = compiled.source_inputs[i].name;
    if (!feature.enumerated_shapes.empty()) lengths.push_back(feature.enumerated_shapes.size());
    const Feature* source = find_source(port, /*is_input=*/true);
    if (!source) continue;
    restore_kind(*source, feature, "input", notes);
    if (feature.kind != source->kind) continue;  // An option has made it an image.
    feature.optional = source->optional;
    feature.default_value = source->default_value;

    const auto sets_size = [&](const ShapeRequest& request) {
      return request.input.empty() || request.input == port;
    };
    if (std::ranges::any_of(options.shapes, sets_size) || feature.size_ranges.empty()) continue;
    if (allows(feature.size_ranges, source->shape)) feature.shape = source->shape;
    if (source->enumerated_shapes.empty()) continue;
    lists.emplace_back(source, &feature);
    lengths.push_back(source->enumerated_shapes.size());
  }
  if (const auto obstacle = find_obstacle(lengths, options.opset)) {
    notes.push_back(make_note(
        "sizes-as-range",
        format_text("the sizes are declared as a range that covers them: {}", *obstacle)));
    return;
  }
  for (const auto& [source, feature] : lists) {
    copy_sizes(*source, *feature);
    if (std::ranges::count(source->enumerated_shapes, source->shape) == 0)
      feature->shape = source->enumerated_shapes[0];
  }
}

void CarriedFunction::restore_outputs(mil::Function& compiled, Notes& notes) const {
  std::map<const Feature*, std::string> ports;
  for (const auto& [port, feature] : by_port(compiled.output_features, compiled.source_outputs))
    ports[feature] = port;
  for (Feature& feature : compiled.output_features) {
    const Feature* source = find_source(ports[&feature], /*is_input=*/false);
    if (!source) continue;
    restore_kind(*source, feature, "output", notes);
    // A fixed shape that the source claims for a flexible output is wrong, and is not kept.
    if (feature.shape.empty() && is_flexible(*source)) copy_sizes(*source, feature);
  }
}

void CarriedFunction::restore_features(mil::Function& compiled, const CompileOptions& options,
                                       Notes& notes) const {
  if (!source_.state_features.empty()) coreml::give_state_to_core_ml(compiled);
  for (Feature& state : compiled.state_features) {
    const auto source = std::ranges::find(source_.state_features, state.name, &Feature::name);
    if (source != source_.state_features.end()) state.description = source->description;
  }
  restore_inputs(compiled, options, notes);
  restore_outputs(compiled, notes);
}

}  // namespace pippin
