#include "compiler/coreml/app_features.h"

#include <algorithm>
#include <set>

#include "base/require.h"
#include "compiler/coreml/builder.h"
#include "compiler/coreml/literals.h"
#include "ir/compose/arithmetic.h"
#include "ir/rewrite.h"

namespace pippin::coreml {
namespace {

Value per_channel(Builder& b, const std::vector<float>& values, const Dim& channels,
                  std::string_view option) {
  require(values.size() == 1 || channels == std::ssize(values), "{} has {}, but the picture has {}",
          option, count_of(std::ssize(values), "value"), count_of(channels.value(), "channel"));
  return b.constant(Tensor::of({1, std::ssize(values), 1, 1}, values));
}

// The sizes of a picture in the layout of Core ML's images.
template <class Sizes>
Sizes as_image(const Sizes& sizes, const PictureAxes& axes) {
  return {1, axes.channels >= 0 ? sizes[axes.channels] : 1, sizes[axes.height], sizes[axes.width]};
}

// Also gives a value to an open batch size or number of channels.
PictureAxes find_picture_axes(const NamedValue& input, Bindings& bindings) {
  const Shape& shape = input.value.shape();
  const std::optional<PictureAxes> axes = picture_axes(declared_shape(shape));
  Shape fixed = shape;
  if (axes && axes->batch >= 0) fixed[axes->batch] = 1;
  if (axes && axes->channels >= 0 && !shape[axes->channels].is_static()) fixed[axes->channels] = 3;
  bool is_picture = axes.has_value();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    is_picture =
        is_picture && (fixed[axis] == shape[axis] || unify({shape[axis]}, {fixed[axis]}, bindings));
  }
  require(is_picture, "input {} is {}, which is not one picture with one or three channels",
          quote(input.name), input.value.type());
  return *axes;
}

Value add_pixel_input(Builder& b, const std::string& name, const TensorType& type,
                      const PictureAxes& axes, const PictureOptions& options) {
  require(std::ranges::count(options.std, 0.0f) == 0, "--std cannot be 0");
  std::vector<float> factors;
  for (const float deviation : options.std) factors.push_back(1 / deviation);

  b.set_source(Source{.name = name + "_pixels", .op_type = "normalization"});
  const Term pixels{b, b.input(name, {DType::kF32, as_image(type.shape, axes)})};
  const Dim channels = pixels.value.dim(1);
  const Term centred = pixels - per_channel(b, options.mean, channels, "--mean");
  Value x = centred * per_channel(b, factors, channels, "--std");
  if (axes.channels > axes.width) x = b.transpose(x, {0, 2, 3, 1});
  return b.cast(b.reshape(x, type.shape), type.dtype);
}

// Appends operations to a finished function.
class Appender {
 public:
  explicit Appender(mil::Function& function) : operations_(function.body.operations) {
    for (const mil::NamedType& input : function.inputs) names_.claim(input.name);
    for (const mil::Operation& operation : operations_) {
      for (const mil::NamedType& output : operation.outputs) names_.claim(output.name);
    }
  }

  mil::NamedType declare(std::string_view wanted, mil::Type type) {
    return {names_.claim(wanted), std::move(type)};
  }

  std::string constant(std::string_view wanted, mil::Literal literal) {
    const mil::NamedType output = declare(wanted, literal.type);
    operations_.push_back(
        {.type = "const", .attributes = {{"val", std::move(literal)}}, .outputs = {output}});
    return output.name;
  }

  void add(std::string type, const std::map<std::string, std::string>& inputs,
           std::vector<mil::NamedType> outputs) {
    mil::Operation& operation = operations_.emplace_back(
        mil::Operation{.type = std::move(type), .outputs = std::move(outputs)});
    for (const auto& [parameter, name] : inputs) operation.inputs[parameter] = {{.name = name}};
  }

 private:
  std::vector<mil::Operation>& operations_;
  mil::UniqueNames names_;
};

bool holds_probabilities(const mil::Block& block, std::string name) {
  static const std::set<std::string> kKeepValues = {"cast",    "identity", "reshape",
                                                    "squeeze", "quantize", "dequantize"};
  for (size_t i = block.operations.size(); i-- > 0;) {
    const mil::Operation& operation = block.operations[i];
    if (operation.outputs[0].name != name) continue;
    if (!kKeepValues.contains(operation.type))
      return operation.type == "softmax" || operation.type == "sigmoid";
    name = operation.inputs.at(operation.inputs.contains("x") ? "x" : "input")[0].name;
  }
  return false;
}

mil::Feature find_scores(const mil::Function& function, int64_t count) {
  std::vector<std::string> others;
  for (size_t i = 0; i < function.output_features.size(); ++i) {
    const mil::Feature& feature = function.output_features[i];
    const mil::SourcePort& source = function.source_outputs[i];
    if (is_float(feature.dtype) && contains(feature.shape, count) &&
        element_count(feature.shape) == count)
      return feature;
    others.push_back(fmt::format("{} is {}{}", quote(source.name), source.dtype, source.shape));
  }
  fail(
      "there are {}, but no float output has that many scores: {}\n"
      "  help: give one label for each class, and a batch size of 1",
      count_of(count, "label"), join(others));
}

}  // namespace

void take_pixels(Function& function, const std::string& input, const PictureOptions& options,
                 std::vector<ShapeRequest>& shapes) {
  const std::span<const NamedValue> inputs = function.inputs();
  const auto picture = std::ranges::find(inputs, input, &NamedValue::name);
  if (picture == inputs.end()) {
    std::vector<std::string> names;
    for (const NamedValue& other : inputs) names.push_back(quote(other.name));
    fail("--image names {}, but the inputs are {}", quote(input), join(names));
  }
  Bindings bindings;
  const PictureAxes axes = find_picture_axes(*picture, bindings);
  for (ShapeRequest& request : shapes) {
    if (request.input != input) continue;
    require(std::ssize(request.max) == picture->value.rank() &&
                (request.max.size() < 4 || request.max[0] == 1),
            "--shape makes input {} {}, but as an image it must be {}", quote(input), request.max,
            picture->value.shape().substitute(bindings));
    request = {input, as_image(request.min, axes), as_image(request.max, axes)};
  }

  Graph graph;
  Builder b(graph);
  Values arguments;
  for (const auto& [name, value] : function.graph.inputs()) {
    const TensorType type{value.dtype(), value.shape().substitute(bindings)};
    arguments.push_back(name == input ? add_pixel_input(b, name, type, axes, options)
                                      : b.input(name, type));
  }
  const Values results = inline_graph(b, function.graph, arguments, bindings);
  for (size_t i = 0; i < results.size(); ++i)
    b.output(function.graph.outputs()[i].name, results[i]);
  function.graph = std::move(graph);
  function.test_cases.clear();
}

void declare_image(mil::Function& function, const std::string& input, bool is_bgr) {
  using Colors = mil::Feature::Colors;
  const auto port = std::ranges::find(function.source_inputs, input, &mil::SourcePort::name);
  PIPPIN_CHECK(port != function.source_inputs.end());
  mil::Feature& feature = function.input_features[port - function.source_inputs.begin()];
  feature.kind = mil::Feature::Kind::kImage;
  feature.colors = feature.shape[1] == 1 ? Colors::kGray : is_bgr ? Colors::kBgr : Colors::kRgb;
}

bool add_classifier(mil::Function& function, const std::vector<std::string>& labels) {
  using Kind = mil::Type::Kind;
  const mil::Feature scores = find_scores(function, std::ssize(labels));
  const bool needs_softmax = !holds_probabilities(function.body, scores.name);
  Appender appender(function);
  std::string probabilities = scores.name;
  const auto apply = [&](const char* type, const char* parameter, mil::Literal literal) {
    const std::string constant =
        appender.constant(fmt::format("classifier_{}", parameter), std::move(literal));
    const mil::NamedType result =
        appender.declare(fmt::format("classifier_{}", type), {.shape = scores.shape});
    appender.add(type, {{"x", std::exchange(probabilities, result.name)}, {parameter, constant}},
                 {result});
  };
  if (scores.dtype != DType::kF32)
    apply("cast", "dtype", {.type = {.kind = Kind::kString}, .strings = {"fp32"}});
  if (needs_softmax) {
    const int axis = std::max(channel_axis(scores.shape).value(), 0);
    apply("softmax", "axis", make_literal(Tensor::full(DType::kI32, {}, axis), DType::kI32));
  }

  // The probabilities are a dictionary, so a repeated label would hide a class.
  mil::Literal classes{
      .type = {.kind = Kind::kList, .of_strings = true, .length = std::ssize(labels)}};
  std::set<std::string> taken;
  for (std::string label : labels) {
    while (!taken.insert(label).second) label += fmt::format(" ({})", classes.strings.size());
    classes.strings.push_back(std::move(label));
  }
  const mil::NamedType best = appender.declare("classLabel", {.kind = Kind::kString});
  const mil::NamedType all =
      appender.declare("classLabel_probs", {.kind = Kind::kDictionary, .of_strings = true});
  appender.add("classify", {{"probabilities", probabilities}}, {best, all});
  // Core ML looks for the labels inside the operation, not in a constant.
  function.body.operations.back().inputs["classes"] = {{.literal = std::move(classes)}};

  function.body.outputs.insert(function.body.outputs.end(), {best.name, all.name});
  function.output_features.push_back({.name = best.name, .kind = mil::Feature::Kind::kString});
  function.output_features.push_back(
      {.name = all.name, .kind = mil::Feature::Kind::kDictionary, .of_strings = true});
  function.predicted_label = best.name;
  function.predicted_probabilities = all.name;
  return needs_softmax;
}

}  // namespace pippin::coreml
