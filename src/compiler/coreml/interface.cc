#include "compiler/coreml/interface.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "compiler/coreml/builder.h"
#include "compiler/coreml/integer_range.h"

namespace pippin::coreml {
namespace {

constexpr int kMostEnumeratedShapes = 128;

std::vector<Ints> distinct_shapes(const Shape& shape, const std::vector<Bindings>& enumerated) {
  std::vector<Ints> shapes;
  for (const Bindings& bindings : enumerated) {
    const Ints sizes = shape.substitute(bindings).to_ints();
    if (std::ranges::find(shapes, sizes) == shapes.end()) shapes.push_back(sizes);
  }
  return shapes;
}

// Why the sizes cannot be declared as a list, or nothing if they can.
std::optional<std::string> find_obstacle_to_listing(const Graph& graph,
                                                    const std::vector<Bindings>& enumerated,
                                                    mil::Opset opset) {
  std::vector<int64_t> counts;
  for (const NamedValue& input : graph.inputs()) {
    const Shape& shape = input.value.shape();
    if (!shape.is_static()) counts.push_back(std::ssize(distinct_shapes(shape, enumerated)));
  }
  if (counts.empty()) return std::nullopt;
  if (std::ranges::max(counts) > kMostEnumeratedShapes) {
    return format_text("Core ML lists at most {} shapes", kMostEnumeratedShapes);
  }
  if (counts.size() == 1) return std::nullopt;
  if (opset < mil::Opset::kCoreML8) return "before iOS 18, Core ML lists shapes for one input only";
  if (std::ranges::min(counts) == std::ssize(enumerated)) return std::nullopt;
  return "Core ML pairs the listed shapes by position, and one input repeats a shape";
}

// A range never starts at 0: Core ML fails on an empty tensor.
void declare_ranges(mil::Feature& feature, const Shape& shape, const std::vector<Ints>& shapes) {
  feature.shape.clear();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    mil::Feature::SizeRange range{shape[axis].lower_bound(), shape[axis].upper_bound()};
    if (!shapes.empty()) range = {shapes[0][axis], shapes[0][axis]};
    for (const Ints& sizes : shapes)
      range = {std::min(range.min, sizes[axis]), std::max(range.max, sizes[axis])};
    PIPPIN_CHECK(range.max != Dim::kUnbounded);
    range.min = std::max<int64_t>(range.min, 1);
    feature.size_ranges.push_back(range);
    feature.shape.push_back(shapes.empty() ? range.max : shapes[0][axis]);
  }
}

mil::SourcePort make_port(const NamedValue& source, const std::string& feature) {
  return {source.name, feature, source.value.dtype(), declared_shape(source.value.shape())};
}

}  // namespace

TensorType feature_type(const TensorType& type, mil::Opset opset) {
  TensorType feature = {is_float(type.dtype) ? DType::kF32 : DType::kI32, type.shape};
  if ((type.dtype == DType::kF16 && opset >= mil::Opset::kCoreML6) ||
      (type.dtype == DType::kI8 && opset >= mil::Opset::kCoreML9)) {
    feature.dtype = type.dtype;
  }
  if (type.rank() == 0 || type.rank() > kMaxMilRank) {
    const int merged = std::max(type.rank() - kMaxMilRank + 1, 0);
    feature.shape = type.shape.from(merged).inserting(0, type.shape.before(merged).element_count());
  }
  return feature;
}

bool can_list(const Graph& graph, const std::vector<Bindings>& enumerated, mil::Opset opset) {
  return !find_obstacle_to_listing(graph, enumerated, opset);
}

Notes describe_interface(const Graph& graph, const std::vector<Bindings>& enumerated,
                         mil::Function& function) {
  Notes notes;
  const auto obstacle = enumerated.empty()
                            ? std::nullopt
                            : find_obstacle_to_listing(graph, enumerated, function.opset);
  if (obstacle)
    notes.push_back(make_note(
        "sizes-as-range",
        format_text("the sizes are declared as a range that covers them: {}", *obstacle)));

  const Ints limits = find_input_limits(graph);
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const NamedValue& input = graph.inputs()[i];
    const TensorType type = feature_type(input.value.type(), function.opset);
    mil::Feature feature{function.inputs[i].name, type.dtype, declared_shape(type.shape)};
    if (!type.shape.is_static()) {
      const std::vector<Ints> shapes = distinct_shapes(type.shape, enumerated);
      if (obstacle || shapes.size() < 2) {
        declare_ranges(feature, type.shape, shapes);
      } else {
        feature.shape = shapes[0];
        feature.enumerated_shapes = shapes;
      }
    }
    function.source_inputs.push_back(make_port(input, feature.name));
    function.source_inputs.back().limit = limits[i];
    function.input_features.push_back(std::move(feature));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const NamedValue& output = graph.outputs()[i];
    const TensorType type = feature_type(output.value.type(), function.opset);
    const std::string& name = function.body.outputs[i];
    function.source_outputs.push_back(make_port(output, name));
    function.output_features.push_back(
        {name, type.dtype, type.shape.is_static() ? type.shape.to_ints() : Ints{}});
  }
  return notes;
}

}  // namespace pippin::coreml
