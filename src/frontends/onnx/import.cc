#include "frontends/onnx/import.h"

#include <algorithm>
#include <set>

#include "eval/fold.h"
#include "frontends/onnx/schedule.h"
#include "frontends/onnx/scope.h"
#include "ir/ops/trim_rank.h"

namespace pippin::onnx {
namespace {

constexpr int64_t kNewestOpset = 29;

// The operators that a model needs, through its subgraphs and the functions that it calls.
class Survey {
 public:
  explicit Survey(const ModelProto& model) : model_(model) {
    pending_.push_back(&model.graph);
    while (!pending_.empty()) {
      const GraphProto* graph = pending_.back();
      pending_.pop_back();
      for (const NodeProto& node : graph->nodes) visit(node);
    }
  }

  int64_t node_count() const { return node_count_; }

  void require_all_supported() const {
    if (missing_.empty()) return;
    std::string list;
    for (const auto& [op, nodes] : missing_) {
      list += format_text("\n  {}: {}, such as {}", printable(op),
                          count_of(std::ssize(nodes), "node"), quote(nodes.front()));
    }
    fail(
        "the model uses {} that Pippin does not support:{}\n"
        "  help: export it with standard operators in their place, or cut it before them with "
        "onnx.utils.extract_model",
        count_of(std::ssize(missing_), "operator"), list);
  }

 private:
  void visit(const NodeProto& node) {
    ++node_count_;
    visit(node.attributes);
    if (const FunctionProto* function = model_.function_called_by(node)) {
      if (!called_.insert(function).second) return;
      pending_.push_back(&function->body);
      visit(function->defaults);
    } else if (const std::string op = node.qualified_op(); !ImporterTable::get().find(op)) {
      missing_[op].push_back(node.label());
    }
  }

  void visit(const std::vector<Attribute>& attributes) {
    for (const Attribute& attribute : attributes) {
      if (attribute.graph) pending_.push_back(attribute.graph.get());
    }
  }

  const ModelProto& model_;
  std::vector<const GraphProto*> pending_;
  std::set<const FunctionProto*> called_;
  std::map<std::string, Names> missing_;
  int64_t node_count_ = 0;
};

// Gives the dynamic axes of the inputs symbols that read well and parse in the text form.
class InputSymbols {
 public:
  // Inputs that share a name share the size, but a name used twice in one shape is taken for a
  // placeholder, as "?" is: height need not equal width.
  Dim for_axis(const ValueInfo& input, int axis) {
    const std::vector<DeclaredDim>& shape = *input.shape;
    const std::string_view name = shape[axis].symbol;
    const bool repeated = std::any_of(shape.begin(), shape.begin() + axis,
                                      [&](const DeclaredDim& dim) { return dim.symbol == name; });
    if (name.empty() || name == "?" || name == "None" || name == "-1" || repeated) {
      return make(format_text("{}_{}", input.name.substr(0, kMaxLength), axis));
    }
    const auto [entry, is_new] = named_.try_emplace(name);
    if (is_new) entry->second = make(name.substr(0, kMaxLength));
    return entry->second;
  }

 private:
  static constexpr size_t kMaxLength = 40;

  Dim make(std::string_view wanted) {
    const auto is_digit = [](char c) { return '0' <= c && c <= '9'; };
    std::string name;
    for (const char c : wanted) {
      name += is_digit(c) || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') ? c : '_';
    }
    if (is_digit(name[0]) || name[0] == '_') name.insert(0, "dim");
    while (const int uses = uses_[name]++) name += format_text("_{}", uses + 1);
    return Dim::symbol(name);
  }

  std::map<std::string_view, Dim> named_;
  std::map<std::string, int> uses_;
};

void require_tensor(const ValueInfo& info) {
  require(!info.container,
          "its type is {}, but a model's inputs and outputs must be tensors\n"
          "  help: export the model with a tensor in its place",
          info.container ? info.container : "");
}

TensorType input_type(const ValueInfo& input, InputSymbols& symbols, Context& context) {
  require_tensor(input);
  require(input.shape.has_value(),
          "the file does not give its rank\n"
          "  help: export the model with a shape for it; the sizes may stay dynamic");
  require(input.shape->size() <= kMaxRank, "it has {} axes, and the limit is {}",
          input.shape->size(), kMaxRank);
  TensorType type{.dtype = plain_element_type(input.element_type)};
  Ints fixed_sizes;
  for (int axis = 0; axis < std::ssize(*input.shape); ++axis) {
    const int64_t size = (*input.shape)[axis].size.value_or(-1);
    require(size >= -1, "axis {} has the negative size {}", axis, size);
    if (size == 0) {
      context.note(
          make_note("zero-size-input",
                    format_text("input {} declares size 0 on axis {}, which is taken as dynamic",
                                quote(input.name), axis)));
    }
    if (size > 0) fixed_sizes.push_back(size);
    type.shape.push_back(size > 0 ? Dim(size) : symbols.for_axis(input, axis));
  }
  element_count(fixed_sizes);  // Refuses a shape too large to address.
  return type;
}

Value output_value(Builder& b, const ValueInfo& output, const Datum& datum) {
  require_tensor(output);
  require(datum.tensor && !datum.packed_bits, "it is {}, which cannot be a model's output",
          datum.tensor     ? "a tensor of packed 2-bit or 4-bit integers"
          : datum.exists() ? "a sequence"
                           : "an empty optional");
  if (!datum.true_rank) return datum.tensor;
  b.set_source(Source{.name = std::string(output.name)});
  return b.add(TrimRank{}, datum.tensor, datum.true_rank);
}

Ints declared_sizes(const std::vector<DeclaredDim>& shape) {
  Ints sizes;
  for (const DeclaredDim& dim : shape) sizes.push_back(dim.size > 0 ? *dim.size : -1);
  return sizes;
}

int64_t default_opset(const ModelProto& proto, Context& context) {
  const auto found = proto.opsets.find("");
  if (found == proto.opsets.end()) {
    if (proto.opsets.empty())
      context.note(make_note("no-opset", "the file names no opset, so it is read as opset 1"));
    return 1;
  }
  // An opset may change what an operator means while its attributes stay the same.
  require(found->second <= kNewestOpset,
          "the model has opset {}, and the newest that Pippin knows is {}\n"
          "  help: export it for opset {} or older, or convert it with onnx.version_converter",
          found->second, kNewestOpset, kNewestOpset);
  return found->second;
}

Function import_main_graph(const ModelProto& proto, Context& context) {
  Function function;
  Builder b(function.graph, eval::fold_small);
  InputSymbols symbols;
  Data arguments;
  for (const ValueInfo* input : true_inputs(proto.graph)) {
    const TensorType type = with_place([&] { return "input " + quote(input->name); },
                                       [&] { return input_type(*input, symbols, context); });
    arguments.push_back({b.input(std::string(input->name), type)});
  }

  const Frame frame{.opset = default_opset(proto, context)};
  const Data results = Scope(context, frame, proto.graph, b).import_graph(arguments);

  std::set<std::string_view> seen;
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueInfo& output = proto.graph.outputs[i];
    if (!seen.insert(output.name).second) continue;
    const std::string name(output.name);
    b.output(name, with_place([&] { return "output " + quote(name); },
                              [&] { return output_value(b, output, results[i]); }));
    if (output.shape) function.declared_output_shapes[name] = declared_sizes(*output.shape);
  }
  function.graph.remove_dead_nodes();
  return function;
}

}  // namespace

Model import_model(const Bytes& file, const std::string& path) {
  ModelProto proto = parse_model(file.view());
  require(!proto.graph.outputs.empty(), "the model's graph has no outputs");
  schedule(proto.graph);
  for (auto& entry : proto.functions) {
    with_place([&] { return "function " + quote(std::get<1>(entry.first)); },
               [&] { schedule(entry.second.body); });
  }
  const Survey survey(proto);
  survey.require_all_supported();

  Context context{.model = proto,
                  .tensors = TensorReader(file, path),
                  .nodes_left = 200'000 + 32 * survey.node_count()};
  Model model;
  model.functions.push_back(import_main_graph(proto, context));
  model.metadata = std::move(proto.metadata);
  model.notes = std::move(context.notes);
  return model;
}

}  // namespace pippin::onnx
