#include "frontends/torch/interface.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/require.h"
#include "io/json.h"
#include "io/json_value.h"

namespace pippin::torch {
namespace {

constexpr int kMaxStructureDepth = 64;

// Dicts and output classes list their keys; a dataclass then lists its fields that are None.
std::optional<std::vector<std::string>> read_keys(std::optional<Json> context) {
  if (context && context->is_text()) context = Json::try_parse(context->text());
  if (context && !context->is_list()) context = context->find("dict_context");
  if (!context) return std::nullopt;
  std::vector<Json> items = context->items();
  if (!items.empty() && items[0].is_list()) items = items[0].items();
  std::vector<std::string> keys;
  for (const Json& item : items) keys.push_back(item.spelling().value_or(""));
  return keys;
}

Structure read_tree(const Json& json, const FieldNames& named_tuples, int depth) {
  require(depth <= kMaxStructureDepth, "inputs or outputs are nested over {} deep",
          kMaxStructureDepth);
  Structure node;
  const std::string type = json.text_or_empty("type");
  if (type.empty()) return node;
  for (const Json& child : json["children_spec"].items()) {
    node.children.push_back(read_tree(child, named_tuples, depth + 1));
  }
  node.kind = type == "builtins.list" ? Structure::Kind::kList : Structure::Kind::kTuple;
  if (!type.starts_with("builtins.")) node.type_name = type;

  std::optional<std::vector<std::string>> keys;
  const bool is_named_tuple = type == "collections.namedtuple";
  if (is_named_tuple) {
    node.type_name = json.text_or_empty("context");
    if (named_tuples.contains(node.type_name)) keys = named_tuples.at(node.type_name);
  } else {
    keys = read_keys(json.find("context"));
  }
  if (!keys || keys->size() != node.children.size()) return node;
  if (!is_named_tuple) node.kind = Structure::Kind::kDict;
  for (size_t i = 0; i < keys->size(); ++i) node.children[i].key = (*keys)[i];
  return node;
}

struct Leaf {
  Structure* node;
  std::string name;
};

void collect_leaves(Structure& node, const std::string& path, std::string_view stem,
                    std::vector<Leaf>& leaves) {
  const std::string name = path.empty() ? std::string(stem) : path;
  if (node.kind == Structure::Kind::kTensor) leaves.push_back({&node, name});
  for (size_t i = 0; i < node.children.size(); ++i) {
    Structure& child = node.children[i];
    std::string child_path = path.empty() ? child.key : format_text("{}.{}", path, child.key);
    if (child.key.empty()) child_path = format_text("{}.{}", name, i);
    collect_leaves(child, child_path, stem, leaves);
  }
}

// As Python's json module reads it, which has words for the numbers that JSON lacks.
std::string to_json(const Operand& value) {
  if (value.is_none()) return JsonValue().compact();
  if (value.is_text()) return JsonValue(value.as_text()).compact();
  if (value.is_integer()) return JsonValue(fixed(value.as_dim(), "this argument")).compact();
  const double number = value.as_number();
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return (value.is_real() ? JsonValue(number) : JsonValue(number != 0)).compact();
}

}  // namespace

Structure parse_tree_spec(std::string_view text, const FieldNames& named_tuples) {
  const std::vector<Json> parts = Json::parse(text).items();
  require(parts.size() == 2, "a nesting is not a pair of a version and a tree");
  return read_tree(parts[1], named_tuples, 0);
}

Structure keyed_by_parameter(Structure call, const std::vector<std::string>& names) {
  require(call.children.size() == 2, "the inputs are not a pair of arguments and keywords");
  Structure inputs{.kind = Structure::Kind::kDict, .children = call.children[0].children};
  const size_t count = inputs.children.size();
  for (size_t i = 0; i < count; ++i) {
    std::string& key = inputs.children[i].key;
    key = count == 1 ? "input" : format_text("input.{}", i);
    if (names.size() >= count) key = names[i];
  }
  for (Structure& keyword : call.children[1].children) {
    inputs.children.push_back(std::move(keyword));
  }
  return inputs;
}

std::vector<std::string> name_leaves(std::optional<Structure>& structure, std::string_view stem,
                                     const std::vector<bool>& is_tensor) {
  Structure flat;
  if (is_tensor.size() != 1) {
    flat = {.kind = Structure::Kind::kTuple, .children = std::vector<Structure>(is_tensor.size())};
  }
  std::vector<Leaf> leaves;
  collect_leaves(structure ? *structure : flat, "", stem, leaves);
  require(leaves.size() == is_tensor.size(), "the signature has {}, but the graph has {}",
          count_of(std::ssize(leaves), stem), is_tensor.size());

  std::vector<std::string> names;
  std::set<std::string> taken;  // {"a.0": x, "a": [y]} would give one name twice.
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!is_tensor[i]) leaves[i].node->kind = Structure::Kind::kNone;
    std::string name = leaves[i].name;
    while (!taken.insert(name).second) name += format_text("_{}", i);
    names.push_back(std::move(name));
  }
  return names;
}

void add_outputs(Builder& b, const Operands& results, std::optional<Structure>& structure) {
  std::vector<bool> is_tensor;
  for (const Operand& result : results) is_tensor.push_back(!result.is_none());
  const std::vector<std::string> names = name_leaves(structure, "output", is_tensor);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_tensor[i]) continue;
    const Operand& result = results[i];
    with_place([&] { return "output " + quote(names[i]); },
               [&] {
                 const DType dtype = result.is_real() ? DType::kF64 : result.dtype();
                 b.output(names[i], result.as_value(b, dtype));
               });
  }
}

void add_written_inputs(Builder& b, const std::vector<NamedValue>& written, Function& function,
                        Model& model) {
  if (written.empty()) return;
  const std::vector<NamedValue>& outputs = function.graph.outputs();
  Structure own{.kind = Structure::Kind::kTuple,
                .children = std::vector<Structure>(outputs.size())};
  if (outputs.size() == 1) own = {};
  Structure whole{.kind = Structure::Kind::kTuple,
                  .type_name = std::string(kResultWithWrites),
                  .children = {function.output_structure.value_or(own)}};
  for (const auto& [input, value] : written) {
    std::string name = input + ".next";
    while (std::ranges::count(outputs, name, &NamedValue::name) > 0) name += '_';
    b.output(name, value);
    whole.children.push_back({.key = input});
    model.notes.push_back(
        make_note("written-input",
                  format_text("the model writes to its input {}, whose new value is the output {}",
                              quote(input), quote(name))));
  }
  function.output_structure = std::move(whole);
}

void add_fixed_argument(Model& model, const Function& function, std::string_view name,
                        const Operand& value, std::optional<bool> is_optional) {
  model.metadata[format_text("pippin.fixed.{}.{}", function.name, name)] = format_text(
      R"({{"value": {}, "optional": {}}})", to_json(value), is_optional.value_or(value.is_none()));
}

}  // namespace pippin::torch
