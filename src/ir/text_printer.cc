#include <set>

#include "base/format.h"
#include "ir/names.h"
#include "ir/op_registry.h"
#include "ir/ops/core.h"
#include "ir/text.h"

namespace pippin {
namespace {

std::string element_text(const Tensor& tensor, int64_t index) {
  const auto as = [&]<class T>(T value) {
    tensor.read(index, 1, kDTypeOf<T>, &value);
    return format_text("{}", value);
  };
  if (tensor.dtype() == DType::kF64) return as(double{});
  if (tensor.dtype() == DType::kU64) return as(uint64_t{});
  return is_float(tensor.dtype()) ? as(float{}) : as(int64_t{});
}

std::string stored_type(const Tensor& tensor) {
  if (tensor.packed_bits() == 0 || size_of(tensor.dtype()) > 1) return to_string(tensor);
  return format_text("{}{}{}", is_unsigned(tensor.dtype()) ? "u" : "i", tensor.packed_bits(),
                     tensor.shape());
}

class Printer {
 public:
  Printer(const Graph& graph, const TextOptions& options, std::string indent)
      : graph_(graph), options_(options), indent_(std::move(indent)), names_(graph.value_count()) {}

  std::string print() {
    std::string text;
    for (const auto& [name, input] : graph_.inputs()) {
      names_[input.id()] = spell_name(name);
      text += format_text("{}input {}: {}\n", indent_, names_[input.id()], input.type());
    }
    for (const Node node : graph_.nodes()) {
      if (!node.as<Input>() && !node.as<Constant>()) text += indent_ + statement(node) + '\n';
    }
    for (const auto& [name, output] : graph_.outputs()) {
      text += format_text("{}output {} = {}\n", indent_, spell_name(name), operand(output));
    }
    return text;
  }

 private:
  std::string operand(Value value) const {
    return value.constant() ? attribute(value.constant()) : names_[value.id()];
  }

  std::string statement(Node node) {
    std::vector<std::string> arguments;
    for (const Value input : node.inputs()) arguments.push_back(operand(input));
    const std::string_view name = node.op().name();
    const Op defaults = make_op(name).value_or(Op(node.op().info()));
    const std::vector<Field> usual = defaults.fields();
    const std::vector<Field> fields = node.op().fields();
    for (size_t i = 0; i < fields.size(); ++i) {
      const std::string text = field_text(fields[i]);
      if (text != field_text(usual[i]))
        arguments.push_back(format_text("{}={}", fields[i].name, text));
    }
    std::vector<std::string> results;
    Types types;
    for (const Value result : node.results()) {
      results.push_back(names_[result.id()] = format_text("%{}", next_number_++));
      types.push_back(result.type());
    }
    std::string text = results.empty() ? "" : join(results) + " = ";
    text += format_text("{}({})", name, join(arguments));
    if (options_.sources && !node.source().name.empty()) {
      text += " @ " + string_literal(node.source().name);
    }
    if (options_.types && !types.empty()) text += "  # " + join(types);
    return text;
  }

  std::string field_text(const Field& field) const {
    return std::visit([&](auto value) { return attribute(value); }, field.value);
  }

  template <class T>
  std::string attribute(const T* value) const {
    if constexpr (std::is_same_v<T, Floats> || std::is_same_v<T, Types>) {
      return format_text("[{}]", join(*value, ","));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return string_literal(*value);
    } else if constexpr (std::is_same_v<T, Region>) {
      if (!*value) return "";
      return format_text("{{\n{}{}}}", Printer(**value, options_, indent_ + "  ").print(), indent_);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return value->defined() ? format_text("{} {{{}}}", stored_type(*value), elements(*value))
                              : "";
    } else {
      return format_text("{}", *value);
    }
  }

  static std::string attribute(EnumRef value) { return std::string(value.names[*value.value]); }

  std::string elements(const Tensor& tensor) const {
    if (tensor.size() > options_.max_elements) return "...";
    std::vector<std::string> texts;
    for (int64_t i = 0; i < tensor.size(); ++i) texts.push_back(element_text(tensor, i));
    const bool uniform = !texts.empty() && texts == std::vector(texts.size(), texts[0]);
    return uniform ? texts[0] : join(texts);
  }

  const Graph& graph_;
  const TextOptions& options_;
  std::string indent_;
  std::vector<std::string> names_;
  int next_number_ = 0;
};

std::string declare_bounds(const Graph& graph) {
  std::set<std::string> lines;
  for (const Node node : graph.nodes()) {
    for (const Dim& symbol : node.op().symbols()) {
      const int64_t low = symbol.lower_bound();
      const int64_t high = symbol.upper_bound();
      if (low == 0 && high == Dim::kUnbounded) continue;
      lines.insert(format_text("dim {}: {}..{}\n", symbol,
                               low == -Dim::kUnbounded ? "" : std::to_string(low),
                               high == Dim::kUnbounded ? "" : std::to_string(high)));
    }
  }
  return join(lines, "");
}

}  // namespace

std::string to_text(const Graph& graph, const TextOptions& options) {
  return declare_bounds(graph) + Printer(graph, options, "").print();
}

}  // namespace pippin
