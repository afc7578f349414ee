#include "frontends/onnx/node.h"

#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/scope.h"

namespace pippin::onnx {
namespace {

using Kind = Attribute::Kind;

const Attribute& expect(const Attribute& attribute, Kind kind) {
  constexpr std::string_view kDescriptions[] = {
      "of another kind", "a float",          "an integer",         "a string",         "a tensor",
      "a graph",         "a list of floats", "a list of integers", "a list of strings"};
  if (attribute.kind != kind) {
    fail("attribute {} must be {}, but is {}", quote(attribute.name),
         kDescriptions[static_cast<int>(kind)], kDescriptions[static_cast<int>(attribute.kind)]);
  }
  return attribute;
}

}  // namespace

OnnxNode::OnnxNode(const NodeProto& proto, Scope& scope)
    : proto_(proto),
      scope_(scope),
      input_read_(proto.inputs.size()),
      outputs_(proto.outputs.size()) {
  for (const std::string_view name : proto.inputs) {
    inputs_.push_back(name.empty() ? Datum{} : scope.find(name));
  }
  for (const Attribute& attribute : proto.attributes) {
    if (const Attribute* value = scope.resolve(attribute)) {
      attributes_.push_back({attribute.name, value});
    }
  }
}

int64_t OnnxNode::opset() const { return scope_.opset(); }

void OnnxNode::note(Diagnostic note) const {
  note.place.context = to_string(*scope_.source_of(proto_));
  scope_.context().note(std::move(note));
}

void OnnxNode::check_limits() const { scope_.context().check_limits(); }

const Datum& OnnxNode::datum(int index) {
  static const Datum kNothing;
  if (index >= input_count()) return kNothing;
  input_read_[index] = true;
  return inputs_[index];
}

Value OnnxNode::input(int index) {
  const Datum& given = datum(index);
  require(given.exists(), "input {} is missing", index);
  require(bool(given.tensor), "input {} must be a tensor, but is a sequence", index);
  return given.tensor;
}

Value OnnxNode::input(int index, int rank) {
  const Value value = input(index);
  if (value.rank() != rank) {
    fail("input {} must have rank {}, but is {}", quote(proto_.inputs[index]), rank, value.type());
  }
  return value;
}

Value OnnxNode::optional_input(int index) {
  if (!datum(index).exists()) return {};
  const Value value = input(index);
  return std::count(value.shape().begin(), value.shape().end(), Dim(0)) ? Value{} : value;
}

Values OnnxNode::inputs(int first) {
  Values values = {input(first)};
  for (int i = first + 1; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

const Values& OnnxNode::sequence(int index) {
  const Datum& given = datum(index);
  require(!given.stacked && !given.appends_to,
          "it needs a sequence of fixed length\n"
          "  help: export the model with the sizes that decide that length fixed");
  require(given.sequence != nullptr, "input {} must be a sequence", index);
  return *given.sequence;
}

Datum OnnxNode::take_sequence() {
  if (!datum(0).sequence) sequence(0);  // This says why it is none.
  if (proto_.is_last_to_read_first_input) scope_.forget(proto_.inputs[0]);
  Datum taken = std::exchange(inputs_[0], {});
  if (taken.sequence.use_count() > 1) taken.sequence = std::make_shared<Values>(*taken.sequence);
  return taken;
}

Value OnnxNode::operand(std::string_view attribute, int index) {
  return has(attribute) ? constant(attribute).tensor : input(index);
}

Value OnnxNode::optional_operand(std::string_view attribute, int index) {
  if (!has(attribute)) return optional_input(index);
  const Value value = constant(attribute).tensor;
  return value.shape() == Shape{0} ? Value{} : value;
}

const Attribute* OnnxNode::find(std::string_view name, bool required) {
  for (NamedAttribute& attribute : attributes_) {
    if (attribute.name != name) continue;
    attribute.read = true;
    return attribute.value;
  }
  require(!required, "attribute '{}' is missing", name);
  return nullptr;
}

bool OnnxNode::has(std::string_view name) const {
  return std::any_of(attributes_.begin(), attributes_.end(),
                     [&](const NamedAttribute& attribute) { return attribute.name == name; });
}

void OnnxNode::ignore(std::string_view name) { find(name, false); }

int64_t OnnxNode::integer(std::string_view name, std::optional<int64_t> fallback) {
  const Attribute* found = find(name, !fallback);
  return found ? expect(*found, Kind::kInt).integer : *fallback;
}

float OnnxNode::real(std::string_view name, std::optional<float> fallback) {
  const Attribute* found = find(name, !fallback);
  return found ? expect(*found, Kind::kFloat).real : *fallback;
}

std::string_view OnnxNode::text(std::string_view name, std::optional<std::string_view> fallback) {
  const Attribute* found = find(name, !fallback);
  return found ? expect(*found, Kind::kString).text : *fallback;
}

Ints OnnxNode::integers(std::string_view name, std::optional<Ints> fallback) {
  const Attribute* found = find(name, !fallback);
  if (!found) return *fallback;
  const Ints& values = expect(*found, Kind::kInts).integers;
  return values.empty() && fallback ? *fallback : values;
}

Floats OnnxNode::reals(std::string_view name) {
  const Attribute* found = find(name, false);
  return found ? expect(*found, Kind::kFloats).reals : Floats{};
}

std::vector<std::string_view> OnnxNode::texts(std::string_view name) {
  const Attribute* found = find(name, false);
  return found ? expect(*found, Kind::kStrings).texts : Names{};
}

int64_t OnnxNode::count(std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = integer(name, fallback);
  require(0 < value && value <= INT32_MAX, "attribute '{}' must be from 1 to {}, but is {}", name,
          INT32_MAX, value);
  return value;
}

int OnnxNode::axis(std::string_view name, int64_t fallback, Value x) {
  const int64_t axis = integer(name, fallback);
  require(-x.rank() <= axis && axis < x.rank(), "{} {} is out of range for {}", name, axis,
          x.type());
  return normalize_axis(axis, x.rank());
}

DType OnnxNode::dtype(std::string_view name, std::optional<DType> fallback) {
  const int64_t code = fallback ? integer(name, 0) : integer(name);
  return code == 0 && fallback ? *fallback : plain_element_type(code);
}

Datum OnnxNode::constant(std::string_view name) {
  const Attribute& a = *find(name, true);
  Builder& b = scope_.builder();
  switch (a.kind) {
    case Kind::kFloat: return {b.constant(Tensor::of<float>({}, {a.real}))};
    case Kind::kInt: return {b.constant(Tensor::of<int64_t>({}, {a.integer}))};
    case Kind::kFloats: return {b.constant(Tensor::of({std::ssize(a.reals)}, a.reals))};
    case Kind::kInts: return {b.constant(Tensor::of({std::ssize(a.integers)}, a.integers))};
    default: return scope_.constant(expect(a, Kind::kTensor).tensor);
  }
}

int OnnxNode::choice(std::string_view name, std::initializer_list<std::string_view> options,
                     int fallback) {
  const std::string_view given = text(name, "");
  if (given.empty()) return fallback;
  const auto found = std::find(options.begin(), options.end(), given);
  if (found == options.end()) {
    fail("attribute '{}' is {}, which is not one of: {}", name, quote(given), join(options));
  }
  return static_cast<int>(found - options.begin());
}

bool OnnxNode::is_used(int output) const {
  return output < output_count() && proto_.output_used[output];
}

void OnnxNode::bind(int output, Datum datum) {
  if (output < output_count()) outputs_[output] = std::move(datum);
}

void OnnxNode::bind_all(const Data& data) {
  for (int i = 0; i < std::ssize(data); ++i) bind(i, data[i]);
}

Data OnnxNode::subgraph(std::string_view name, Builder& b, const Data& arguments) {
  keep_roundings();
  return scope_.import_subgraph(*expect(*find(name, true), Kind::kGraph).graph, b, arguments);
}

Data OnnxNode::rest_of_graph(Builder& b, const Data& outputs) {
  keep_roundings();
  return scope_.import_after(proto_, b, outputs);
}

bool OnnxNode::ends_model() const { return scope_.is_main_graph(); }
int OnnxNode::forks() const { return scope_.forks(); }

void OnnxNode::require_all_understood() const {
  for (const NamedAttribute& attribute : attributes_) {
    // The first opsets' "consumed_inputs" was only a hint about memory.
    if (attribute.read || attribute.name == "consumed_inputs") continue;
    fail("attribute {} is not supported", quote(attribute.name));
  }
  for (int i = 0; i < input_count(); ++i) {
    if (input_read_[i] || !inputs_[i].exists()) continue;
    fail("input {}, {}, is not supported", i, quote(proto_.inputs[i]));
  }
  for (int i = 0; i < output_count() && !graph_outputs_; ++i) {
    if (outputs_[i] || !is_used(i)) continue;
    fail("output {}, {}, is not supported", i, quote(proto_.outputs[i]));
  }
}

const ImporterTable& ImporterTable::get() {
  static const ImporterTable kTable = [] {
    ImporterTable table;
    add_attention_importers(table);
    add_blocked_importers(table);
    add_branch_importers(table);
    add_control_importers(table);
    add_detection_importers(table);
    add_elementwise_importers(table);
    add_fused_importers(table);
    add_generator_importers(table);
    add_index_importers(table);
    add_layout_importers(table);
    add_linear_attention_importers(table);
    add_matmul_importers(table);
    add_norm_importers(table);
    add_packing_importers(table);
    add_quantized_importers(table);
    add_random_importers(table);
    add_recurrent_importers(table);
    add_reduce_importers(table);
    add_resample_importers(table);
    add_sequence_importers(table);
    add_signal_importers(table);
    add_slice_importers(table);
    add_window_importers(table);
    return table;
  }();
  return kTable;
}

void ImporterTable::add(std::string_view op, Importer importer) {
  PIPPIN_CHECK(importers_.emplace(op, importer).second);
}

Importer ImporterTable::find(std::string_view op) const {
  const auto found = importers_.find(op);
  return found == importers_.end() ? nullptr : found->second;
}

}  // namespace pippin::onnx
