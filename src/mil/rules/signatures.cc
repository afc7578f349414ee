#include "mil/rules/signatures.h"

#include <algorithm>
#include <map>

#include "mil/rules/dataflow.h"

namespace pippin::mil {
namespace {

// A parameter is written NAME[*|?][!]:[VARIABLE=]TYPE|TYPE, where * is defaulted, ? is optional
// and ! is constant.
struct Row {
  std::string_view op_type;
  int specification_version;
  std::string_view parameters;
};

constexpr Row kRows[] = {
#include "mil/rules/signatures.inc"
    // coremltools makes this one only while it writes the file.
    {"write_state", 9, "input: data:fp16|fp32"},
};

Parameter parse_parameter(std::string_view text) {
  const std::string_view head = text.substr(0, text.find(':'));
  const auto marked = [&](char mark) { return head.find(mark) != std::string_view::npos; };
  Parameter parameter{.name = head.substr(0, head.find_first_of("*?!")),
                      .must_be_constant = marked('!')};
  if (marked('*')) parameter.presence = Parameter::Presence::kDefaulted;
  if (marked('?')) parameter.presence = Parameter::Presence::kOptional;

  std::string_view types = text.substr(head.size() + 1);
  if (const size_t equals = types.find('='); equals != std::string_view::npos) {
    parameter.type_variable = types.substr(0, equals);
    types.remove_prefix(equals + 1);
  }
  parameter.types = rules::split(types, '|');
  return parameter;
}

std::map<std::string_view, std::vector<Signature>> parse_rows() {
  std::map<std::string_view, std::vector<Signature>> table;
  for (const Row& row : kRows) {
    Signature signature{.since = static_cast<Opset>(row.specification_version)};
    for (const std::string_view text : rules::split(row.parameters, ' ')) {
      signature.parameters.push_back(parse_parameter(text));
    }
    table[row.op_type].push_back(std::move(signature));
  }
  return table;
}

}  // namespace

const Parameter* Signature::find(std::string_view name) const {
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

const std::vector<Signature>& signatures_of(std::string_view op_type) {
  static const auto table = parse_rows();
  static const std::vector<Signature> none;
  const auto found = table.find(op_type);
  return found == table.end() ? none : found->second;
}

const Signature* find_signature(std::string_view op_type, Opset opset) {
  const Signature* in_force = nullptr;
  for (const Signature& signature : signatures_of(op_type)) {
    if (signature.since <= opset) in_force = &signature;
  }
  return in_force;
}

}  // namespace pippin::mil
