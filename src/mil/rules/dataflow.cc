#include "mil/rules/dataflow.h"

#include <algorithm>

#include "base/format.h"
#include "mil/names.h"

namespace pippin::mil::rules {
namespace {

constexpr int64_t kMaxElementsRead = 1 << 22;

const Value& absent() {
  static const Value value;
  return value;
}

const Tensor* small_tensor(const Literal* literal) {
  const bool readable =
      literal && literal->tensor.defined() && literal->tensor.size() <= kMaxElementsRead;
  return readable ? &literal->tensor : nullptr;
}

bool gives_constants(const Step& step) {
  if (step.is_constant()) return true;
  if (step.op.type == "shape") return step["x"].is_static();
  if (step.op.type.starts_with("random") || !step.op.blocks.empty()) return false;
  for (const auto& [parameter, values] : step.operands) {
    if (!std::ranges::all_of(values, &Value::is_constant)) return false;
  }
  return true;
}

}  // namespace

int64_t Value::dim(int64_t axis) const {
  if (axis < 0) axis += rank();
  return 0 <= axis && axis < rank() ? type.shape[axis] : kUnknownSize;
}

double Value::element_count() const {
  double count = 1;
  for (const int64_t size : type.shape) count *= size == kUnknownSize ? 1 : size;
  return count;
}

const Step* Value::made_by(std::string_view op_type) const {
  const Step* step = producer;
  while (step && step->op.type != op_type && step->op.type == "cast") step = (*step)["x"].producer;
  return step && step->op.type == op_type ? step : nullptr;
}

std::vector<double> Value::numbers() const {
  const Tensor* tensor = small_tensor(literal);
  if (!tensor) return {};
  std::vector<double> values(tensor->size());
  tensor->read(0, tensor->size(), DType::kF64, values.data());
  return values;
}

Ints Value::ints() const {
  // Saturating to 32 bits, MIL's widest, keeps the rules' arithmetic from overflowing.
  Ints values;
  if (is_float(type.dtype)) return values;
  for (const double number : numbers()) {
    values.push_back(static_cast<int64_t>(std::clamp<double>(number, INT32_MIN, INT32_MAX)));
  }
  return values;
}

int64_t Value::int_at(size_t index, int64_t otherwise) const {
  const Ints values = ints();
  return index < values.size() ? values[index] : otherwise;
}

std::string_view Value::text() const {
  return literal && !literal->strings.empty() ? literal->strings[0] : std::string_view();
}

const Value& Step::operator[](std::string_view parameter) const {
  const auto found = operands.find(parameter);
  return found == operands.end() ? absent() : *found->second[0];
}

const Value& Step::result() const { return results.empty() ? absent() : *results[0]; }

bool Step::is_any_of(std::string_view op_types) const {
  if (op_types.find(op.type) == std::string_view::npos) return false;
  return std::ranges::count(split(op_types, ' '), op.type) > 0;
}

std::string Step::layer() const { return op.name.empty() ? std::string(result().name) : op.name; }

Dataflow::Dataflow(const Function& function) : opset_(function.opset) {
  for (const NamedType& input : function.inputs) define(input, faults_).is_input = true;
  add_block(function.body, faults_);
}

const Value& Dataflow::find(std::string_view name) const {
  const auto found = scope_.find(name);
  return found == scope_.end() ? absent() : *found->second;
}

void Dataflow::add_block(const Block& block, std::vector<std::string>& faults) {
  for (const NamedType& input : block.inputs) define(input, faults);
  for (const Operation& op : block.operations) add_step(op);
  for (const std::string& name : block.outputs) {
    if (!scope_.contains(name)) faults.push_back("nothing defines the output " + quote(name));
  }
}

void Dataflow::add_step(const Operation& op) {
  Step& step = steps_.emplace_back(Step{op, opset_});
  const auto add_literal = [&](std::string_view parameter, const Literal& literal) {
    step.operands[parameter].push_back(&values_.emplace_back(
        Value{.name = parameter, .type = literal.type, .literal = &literal, .is_constant = true}));
  };
  // A const, and a compressed weight of CoreML6, has its operands as attributes.
  if (step.is_constant()) {
    for (const auto& [parameter, literal] : op.attributes) add_literal(parameter, literal);
  }
  for (const auto& [parameter, arguments] : op.inputs) {
    for (const Argument& argument : arguments) {
      if (argument.literal) {
        add_literal(parameter, *argument.literal);
      } else if (const auto found = scope_.find(argument.name); found != scope_.end()) {
        step.operands[parameter].push_back(found->second);
        found->second->users.push_back(&step);
      } else {
        step.operands[parameter].push_back(&absent());
        step.faults.push_back(format_text("its {} is {}, which nothing before it defines",
                                          quote(parameter), quote(argument.name)));
      }
    }
  }

  for (const Block& block : op.blocks) {
    const size_t outer_count = definitions_.size();
    add_block(block, step.faults);
    for (; definitions_.size() > outer_count; definitions_.pop_back()) {
      scope_.erase(definitions_.back());
    }
  }

  const bool is_constant = gives_constants(step);
  for (const NamedType& output : op.outputs) {
    Value& value = define(output, step.faults);
    value.producer = &step;
    value.is_constant = is_constant;
    if (op.type == "const") value.literal = step["val"].literal;
    step.results.push_back(&value);
  }
}

Value& Dataflow::define(const NamedType& declared, std::vector<std::string>& faults) {
  Value& value = values_.emplace_back(Value{.name = declared.name, .type = declared.type});
  if (!is_identifier(declared.name)) {
    faults.push_back(quote(declared.name) + " is not a legal name for a value");
  }
  if (scope_.emplace(value.name, &value).second) {
    definitions_.push_back(value.name);
  } else {
    faults.push_back(quote(declared.name) + " is defined twice");
  }
  return value;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(pieces.back().size() + 1, text.size()));
  }
  return pieces;
}

}  // namespace pippin::mil::rules
