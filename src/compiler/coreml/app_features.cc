#include "compiler/coreml/app_features.h"

#include <algorithm>
#include <set>

#include "base/require.h"
#include "compiler/coreml/builder.h"
#include "compiler/coreml/editor.h"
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
  require(shape.rank() != 2 || shape[0] != 1,
          "input {} is {}, a row of pixels whose height and width are unknown\n"
          "  help: export the model with the flattening inside it",
          quote(input.name), input.value.type());
  return *axes;
}

Value add_pixel_input(Builder& b, const std::string& name, const TensorType& type,
                      const PictureAxes& axes, const PictureOptions& options) {
  require(std::ranges::count(options.std, 0.0f) == 0, "⟦std⟧ cannot be 0");
  std::vector<float> factors;
  for (const float deviation : options.std) factors.push_back(1 / deviation);

  b.set_source(Source{.name = name + "_pixels", .op_type = "normalization"});
  const Term pixels{b, b.input(name, {DType::kF32, as_image(type.shape, axes)})};
  const Dim channels = pixels.value.dim(1);
  const Term centred = pixels - per_channel(b, options.mean, channels, "⟦mean⟧");
  Value x = centred * per_channel(b, factors, channels, "⟦std⟧");
  if (axes.channels > axes.width) x = b.transpose(x, {0, 2, 3, 1});
  return b.cast(b.reshape(x, type.shape), type.dtype);
}

// Appends what turns the scores into probabilities in fp32, and returns the name of those.
std::string add_probabilities(Editor& editor, const mil::Feature& scores, const ClassScores& are) {
  std::string x = scores.name;
  const auto constant = [&](const Tensor& tensor) {
    return editor.constant("classifier_constant", make_literal(tensor, tensor.dtype()));
  };
  const auto apply = [&](const char* type, const std::map<std::string, std::string>& inputs,
                         const Ints& shape) {
    const mil::NamedType result =
        editor.declare(format_text("classifier_{}", type), {.shape = shape});
    editor.add(type, inputs, {result});
    return result.name;
  };
  if (scores.dtype != DType::kF32) {
    const std::string fp32 = editor.constant(
        "classifier_dtype", {.type = {.kind = mil::Type::Kind::kString}, .strings = {"fp32"}});
    x = apply("cast", {{"x", x}, {"dtype", fp32}}, scores.shape);
  }
  const int axis = std::max(channel_axis(scores.shape).value(), 0);
  switch (are.kind) {
    case ClassScores::Kind::kLogits:
      return apply("softmax", {{"x", x}, {"axis", constant(Tensor::full(DType::kI32, {}, axis))}},
                   scores.shape);
    case ClassScores::Kind::kLogarithms: return apply("exp", {{"x", x}}, scores.shape);
    case ClassScores::Kind::kShares: {
      const std::string total = apply("reduce_sum",
                                      {{"x", x},
                                       {"axes", constant(Tensor::full(DType::kI32, {1}, axis))},
                                       {"keep_dims", constant(Tensor::full(DType::kBool, {}, 1))}},
                                      Ints(scores.shape.size(), 1));
      return apply("real_div", {{"x", x}, {"y", total}}, scores.shape);
    }
    case ClassScores::Kind::kProbabilities:
      if (are.scale == 1) return x;
      return apply("real_div",
                   {{"x", x}, {"y", constant(Tensor::full(DType::kF32, {}, are.scale))}},
                   scores.shape);
  }
  PIPPIN_UNREACHABLE();
}

mil::Literal list_literal(const Labels& labels) {
  mil::Literal list{.type = {.kind = mil::Type::Kind::kList}};
  if (const Ints* numbers = std::get_if<Ints>(&labels)) {
    list.type.dtype = DType::kI64;
    list.type.length = std::ssize(*numbers);
    list.tensor = Tensor::of<int64_t>({std::ssize(*numbers)}, *numbers);
  } else {
    list.type.of_strings = true;
    list.strings = std::get<0>(labels);
    list.type.length = std::ssize(list.strings);
  }
  return list;
}

}  // namespace

void take_pixels(Function& function, const std::string& input, const PictureOptions& options,
                 std::vector<ShapeRequest>& shapes) {
  const std::span<const NamedValue> inputs = function.inputs();
  const auto picture = std::ranges::find(inputs, input, &NamedValue::name);
  if (picture == inputs.end()) {
    std::vector<std::string> names;
    for (const NamedValue& other : inputs) names.push_back(quote(other.name));
    fail("⟦image⟧ names {}, but the inputs are {}", quote(input), join(names));
  }
  Bindings bindings;
  const PictureAxes axes = find_picture_axes(*picture, bindings);
  for (ShapeRequest& request : shapes) {
    if (request.input != input) continue;
    require(std::ssize(request.max) == picture->value.rank() &&
                (request.max.size() < 4 || request.max[0] == 1),
            "⟦shapes⟧ makes input {} {}, but as an image it must be {}", quote(input), request.max,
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

std::vector<std::string> distinct_labels(const std::vector<std::string>& labels) {
  std::vector<std::string> distinct;
  std::set<std::string> taken;
  for (std::string label : labels) {
    while (!taken.insert(label).second) label += format_text(" ({})", distinct.size());
    distinct.push_back(std::move(label));
  }
  return distinct;
}

size_t find_scores(const mil::Function& function, int64_t count) {
  std::vector<std::string> others;
  for (size_t i = 0; i < function.source_outputs.size(); ++i) {
    const mil::Feature& feature = function.output_features[i];
    const mil::SourcePort& source = function.source_outputs[i];
    if (source.is_state) break;
    if (is_float(feature.dtype) && contains(feature.shape, count) &&
        element_count(feature.shape) == count)
      return i;
    others.push_back(format_text("{} is {}{}", quote(source.name), source.dtype, source.shape));
  }
  fail(
      "there are {}, but no float output has that many scores: {}\n"
      "  help: give one label for each class, and a batch size of 1",
      count_of(count, "label"), join(others));
}

void add_classifier(mil::Function& function, const Classifier& classifier) {
  using Kind = mil::Type::Kind;
  Editor editor(function);
  const std::string probabilities = add_probabilities(editor, classifier.scores, classifier.are);
  mil::Literal classes = list_literal(classifier.labels);
  const bool of_strings = classes.type.of_strings;
  const mil::NamedType best =
      editor.declare(classifier.label_name, of_strings ? mil::Type{.kind = Kind::kString}
                                                       : mil::Type{.dtype = DType::kI64});
  const mil::NamedType all = editor.declare(
      classifier.probabilities_name,
      {.kind = Kind::kDictionary, .dtype = classes.type.dtype, .of_strings = of_strings});
  // Core ML looks for the labels inside the operation, not in a constant.
  editor.add("classify", {{"probabilities", probabilities}}, {best, all}).inputs["classes"] = {
      {.literal = std::move(classes)}};

  function.body.outputs.insert(function.body.outputs.end(), {best.name, all.name});
  function.output_features.push_back(
      {.name = best.name,
       .kind = of_strings ? mil::Feature::Kind::kString : mil::Feature::Kind::kInt64});
  function.output_features.push_back(
      {.name = all.name, .kind = mil::Feature::Kind::kDictionary, .of_strings = of_strings});
  function.predicted_label = best.name;
  function.predicted_probabilities = all.name;
}

}  // namespace pippin::coreml
