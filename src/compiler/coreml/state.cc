#include "compiler/coreml/state.h"

#include <algorithm>

#include "base/require.h"
#include "compiler/coreml/editor.h"
#include "ir/compose/arithmetic.h"
#include "ir/compose/layers.h"
#include "ir/rewrite.h"

namespace pippin::coreml {
namespace {

// In every element, it stands for the first value. Each type that state crosses in holds it
// exactly.
constexpr double kNotStarted = -32768;

bool is_one_number(const Tensor& tensor) {
  if (tensor.dtype() == DType::kI64 && !fits(tensor, DType::kI32)) return false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return false;
  }
  return true;
}

// Core ML has defaults for floats and for i32.
DType crossing_type(DType dtype) {
  return is_float(dtype) || size_of(dtype) >= size_of(DType::kI32) ? dtype : DType::kI32;
}

bool needs_no_change(const Tensor& first) {
  return is_one_number(first) && crossing_type(first.dtype()) == first.dtype();
}

// Adds the input, and replaces `first` with what that input starts from.
Value add_state_input(Builder& b, const std::string& name, Tensor& first) {
  const DType dtype = first.dtype(), crossing = crossing_type(dtype);
  const Term given{b, b.input(name, {crossing, first.shape()})};
  if (is_one_number(first)) {
    first = first.cast(crossing);
    return given.cast(dtype);
  }
  const Value marked = given.apply(BinaryKind::kEqual, kNotStarted);
  const Term is_first{
      b, reduce(b, ReduceKind::kMin, marked, axis_range(0, marked.rank()), /*keep_dims=*/false)};
  const Term value = is_first.select(b.constant(first.cast(crossing)), given);
  first = Tensor::full(crossing, first.shape(), kNotStarted);
  return value.cast(dtype);
}

}  // namespace

void start_state_uniformly(Function& function) {
  const std::span<const NamedValue> inputs = function.graph.inputs();
  const size_t first_input = function.inputs().size(), first_output = function.outputs().size();
  for (const auto& [name, value] : inputs.subspan(first_input)) {
    require(value.shape().is_static(),
            "state {} is {}, and a package's state needs a fixed shape\n"
            "  help: compile to a .pippin",
            quote(name), value.type());
  }
  if (std::ranges::all_of(function.initial_state, needs_no_change)) return;

  Graph graph;
  Builder b(graph);
  Values arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, value] = inputs[i];
    b.set_source(Source{.name = name, .op_type = "input"});
    arguments.push_back(i < first_input
                            ? b.input(name, value.type())
                            : add_state_input(b, name, function.initial_state[i - first_input]));
  }
  Bindings bindings;
  const Values results = inline_graph(b, function.graph, arguments, bindings);
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = results[i].dtype();
    b.output(function.graph.outputs()[i].name,
             b.cast(results[i], i < first_output ? dtype : crossing_type(dtype)));
  }
  function.graph = std::move(graph);
}

void declare_state(const Function& function, mil::Function& lowered) {
  for (size_t i = 0; i < function.initial_state.size(); ++i) {
    const size_t input = function.inputs().size() + i, output = function.outputs().size() + i;
    lowered.source_inputs[input].is_state = lowered.source_outputs[output].is_state = true;
    mil::Feature& given = lowered.input_features[input];
    mil::Feature& next = lowered.output_features[output];
    given.optional = true;
    given.default_value = function.initial_state[i].at(0);
    given.description =
        format_text("State. Leave it out on the first call, and then pass the last {}.", next.name);
    next.description = format_text("State. Pass it as {} on the next call.", given.name);
  }
}

Notes describe_state(const mil::Package& package) {
  Notes notes;
  for (const mil::Function& function : package.functions) {
    std::vector<std::string> names;
    for (const mil::SourcePort& port : function.source_inputs) {
      if (port.is_state) names.push_back(quote(port.feature));
    }
    if (names.empty()) continue;
    notes.push_back(make_note(
        "state-as-inputs",
        format_text(
            "an app leaves out the state {} on its first call, and then feeds it from the last {}",
            join(names), count_of(std::ssize(names), "output"))));
  }
  return notes;
}

void give_state_to_core_ml(mil::Function& function) {
  Editor editor(function);
  std::vector<mil::Operation>& operations = function.body.operations;
  while (!function.source_inputs.empty() && function.source_inputs.back().is_state) {
    const std::string name = function.source_inputs.back().feature;
    const std::string next = function.source_outputs.back().feature;
    function.source_inputs.pop_back();
    function.source_outputs.pop_back();

    mil::Type& type = std::ranges::find(function.inputs, name, &mil::NamedType::name)->type;
    const mil::NamedType held = editor.declare(name + "_held", type);
    type.kind = mil::Type::Kind::kState;
    editor.rename(name, held.name);
    editor.add("read_state", {{"input", name}}, {held});
    std::rotate(operations.begin(), operations.end() - 1, operations.end());
    editor.add("write_state", {{"input", name}, {"data", next}}, {}).name =
        editor.declare(name + "_write", {}).name;
    editor.drop_output(next);

    const mil::Feature& feature = function.input_features.back();
    function.state_features.insert(function.state_features.begin(),
                                   {.name = name, .dtype = feature.dtype, .shape = feature.shape});
    function.input_features.pop_back();
  }
}

}  // namespace pippin::coreml
