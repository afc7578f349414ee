// The driver: walks a graph's nodes, keeps track of names, and inlines local functions.
#pragma once

#include <unordered_map>

#include "frontends/onnx/node.h"
#include "frontends/onnx/proto.h"
#include "frontends/onnx/tensors.h"

namespace pippin::onnx {

// What the whole import shares.
struct Context {
  const ModelProto& model;
  TensorReader tensors;
  // Functions that call each other, and loops inside loops, can make a small file stand for an
  // enormous graph. This keeps the work in proportion to the file.
  int64_t nodes_left;
  int depth = 0;
  bool too_deep = false;
  Notes notes;

  void note(Diagnostic note);
  void check_limits() const;
};

// The model's graph, or one call of a function, with the subgraphs inside it.
struct Frame {
  int64_t opset;
  std::string prefix;  // For the names of its nodes.
  std::map<std::string_view, const Attribute*> attributes;
};

// The names of one graph. Initializers become constants when they are first read.
class Scope {
 public:
  Scope(Context& context, const Frame& frame, const GraphProto& graph, Builder& builder,
        Scope* outer = nullptr);

  // `arguments` are for the inputs that no initializer backs. Returns the graph's outputs.
  Data import_graph(const Data& arguments);
  Data import_subgraph(const GraphProto& graph, Builder& b, const Data& arguments);
  Data import_after(const NodeProto& node, Builder& b, const Data& node_outputs);

  Context& context() const { return context_; }
  Builder& builder() const { return builder_; }
  int64_t opset() const { return frame_.opset; }
  bool is_main_graph() const { return &graph_ == &context_.model.graph; }
  int forks() const { return forks_; }

  Datum find(std::string_view name);
  void forget(std::string_view name) { values_.erase(name); }  // Only if it is this scope's own.
  Datum constant(const EncodedTensor& tensor);
  const Attribute* resolve(const Attribute& attribute) const;  // Null if the caller left it out.
  SourceRef source_of(const NodeProto& node) const;

 private:
  Data import_nodes(size_t first);
  std::optional<Data> import_node(const NodeProto& proto);
  void call(const FunctionProto& function, OnnxNode& n);

  Context& context_;
  const Frame& frame_;
  const GraphProto& graph_;
  Builder& builder_;
  Scope* outer_;
  int forks_;
  std::unordered_map<std::string_view, Datum> values_;
  std::unordered_map<std::string_view, const EncodedTensor*> initializers_;
};

// The inputs that a caller must give: old files also list their initializers there.
std::vector<const ValueInfo*> true_inputs(const GraphProto& graph);

}  // namespace pippin::onnx
