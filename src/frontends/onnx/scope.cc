#include "frontends/onnx/scope.h"

#include <algorithm>
#include <unordered_set>

namespace pippin::onnx {
namespace {

constexpr int kMaxDepth = 2 * kMaxSubgraphDepth;

class Nesting {
 public:
  explicit Nesting(Context& context) : context_(context) {
    context_.too_deep |= ++context_.depth > kMaxDepth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --context_.depth; }

 private:
  Context& context_;
};

// "model.py:41", from the innermost frame of a Python stack trace that is not PyTorch's own.
std::string user_line(std::string_view trace) {
  constexpr std::string_view kFile = "File \"", kLine = "\", line ";
  std::string location;
  for (size_t at; (at = trace.find(kFile)) != std::string_view::npos;) {
    trace.remove_prefix(at + kFile.size());
    const size_t end = trace.find(kLine);
    if (end == std::string_view::npos) break;
    const std::string_view path = trace.substr(0, end);
    trace.remove_prefix(end + kLine.size());
    if (path.find("/torch/") != std::string_view::npos) continue;
    location = format_text("{}:{}", path.substr(path.find_last_of("/\\") + 1),
                           trace.substr(0, trace.find_first_not_of("0123456789")));
  }
  return location;
}

}  // namespace

void Context::note(Diagnostic note) {
  constexpr size_t kMaxNotes = 20;
  if (notes.size() < kMaxNotes && std::count(notes.begin(), notes.end(), note) == 0) {
    notes.push_back(std::move(note));
  }
}

void Context::check_limits() const {
  require(!too_deep,
          "functions and subgraphs are nested more than {} deep, which is Pippin's limit",
          kMaxDepth);
  require(nodes_left >= 0,
          "its functions, loops and branches expand to far more nodes than the file holds");
}

std::vector<const ValueInfo*> true_inputs(const GraphProto& graph) {
  std::unordered_set<std::string_view> constants;
  for (const EncodedTensor& tensor : graph.initializers) constants.insert(tensor.name);
  std::vector<const ValueInfo*> inputs;
  for (const ValueInfo& input : graph.inputs) {
    if (!constants.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

Scope::Scope(Context& context, const Frame& frame, const GraphProto& graph, Builder& builder,
             Scope* outer)
    : context_(context),
      frame_(frame),
      graph_(graph),
      builder_(builder),
      outer_(outer),
      forks_(outer ? outer->forks_ : 0) {}

Data Scope::import_graph(const Data& arguments) {
  const std::vector<const ValueInfo*> inputs = true_inputs(graph_);
  require(inputs.size() == arguments.size(), "its graph takes {}, but is given {}",
          count_of(std::ssize(inputs), "input"), arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) values_[inputs[i]->name] = arguments[i];
  for (const EncodedTensor& tensor : graph_.initializers) initializers_[tensor.name] = &tensor;
  return import_nodes(0);
}

Data Scope::import_subgraph(const GraphProto& graph, Builder& b, const Data& arguments) {
  return Scope(context_, frame_, graph, b, this).import_graph(arguments);
}

Data Scope::import_after(const NodeProto& node, Builder& b, const Data& node_outputs) {
  Scope rest(context_, frame_, graph_, b, this);
  ++rest.forks_;
  for (size_t i = 0; i < std::min(node.outputs.size(), node_outputs.size()); ++i) {
    rest.values_[node.outputs[i]] = node_outputs[i];
  }
  return rest.import_nodes(&node - graph_.nodes.data() + 1);
}

Data Scope::import_nodes(size_t first) {
  const Nesting nesting(context_);
  --context_.nodes_left;
  context_.check_limits();
  const SourceRef caller = builder_.source();
  std::optional<Data> outputs;
  for (size_t i = first; i < graph_.nodes.size() && !outputs; ++i) {
    const SourceRef source = source_of(graph_.nodes[i]);
    builder_.set_source(source);
    try {
      outputs = import_node(graph_.nodes[i]);
    } catch (const Error& error) {
      // Past a limit, the path to the node is long and says nothing.
      if (context_.depth > 1) context_.check_limits();
      throw error.at(to_string(*source));
    }
  }
  builder_.set_source(caller);
  if (outputs) return *outputs;
  Data found;
  for (const ValueInfo& output : graph_.outputs) found.push_back(find(output.name));
  return found;
}

std::optional<Data> Scope::import_node(const NodeProto& proto) {
  --context_.nodes_left;
  OnnxNode n(proto, *this);
  if (const FunctionProto* function = context_.model.function_called_by(proto)) {
    call(*function, n);
  } else {
    import_rounding_once(ImporterTable::get().find(proto.qualified_op()), n, builder_);
  }
  n.require_all_understood();
  for (int i = 0; i < n.output_count(); ++i) {
    if (n.outputs_[i] && n.is_used(i)) values_[proto.outputs[i]] = std::move(*n.outputs_[i]);
  }
  return std::move(n.graph_outputs_);
}

void Scope::call(const FunctionProto& function, OnnxNode& n) {
  const auto opset = function.opsets.find("");
  Frame frame{.opset = opset == function.opsets.end() ? frame_.opset : opset->second,
              .prefix = format_text("{}{}/", frame_.prefix, n.proto_.label())};
  for (const Attribute& attribute : function.defaults)
    frame.attributes[attribute.name] = &attribute;
  for (OnnxNode::NamedAttribute& attribute : n.attributes_) {
    frame.attributes[attribute.name] = attribute.value;
    attribute.read = true;
  }
  Data arguments;
  for (int i = 0; i < std::ssize(function.body.inputs); ++i) arguments.push_back(n.datum(i));
  n.bind_all(Scope(context_, frame, function.body, builder_).import_graph(arguments));
}

Datum Scope::find(std::string_view name) {
  if (const auto value = values_.find(name); value != values_.end()) return value->second;
  if (const auto tensor = initializers_.find(name); tensor != initializers_.end()) {
    return values_[name] = constant(*tensor->second);
  }
  if (!outer_) fail("nothing produces {}", quote(name));
  return outer_->find(name);
}

Datum Scope::constant(const EncodedTensor& tensor) {
  const DecodedTensor decoded = context_.tensors.read(tensor);
  return {.tensor = builder_.constant(decoded.tensor), .packed_bits = decoded.packed_bits};
}

const Attribute* Scope::resolve(const Attribute& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  const auto found = frame_.attributes.find(attribute.reference);
  return found == frame_.attributes.end() ? nullptr : found->second;
}

SourceRef Scope::source_of(const NodeProto& node) const {
  return std::make_shared<const Source>(Source{.name = frame_.prefix + std::string(node.label()),
                                               .op_type = std::string(node.op_type),
                                               .location = user_line(node.stack_trace)});
}

}  // namespace pippin::onnx
