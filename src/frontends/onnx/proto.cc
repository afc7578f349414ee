#include "frontends/onnx/proto.h"

#include <cstring>

#include "base/require.h"

namespace pippin::onnx {
namespace {

using Metadata = std::map<std::string, std::string>;

GraphProto parse_graph(Encoded message, int depth, Metadata* metadata = nullptr);

std::string_view canonical_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

EncodedTensor parse_tensor(Encoded message) {
  EncodedTensor tensor{.message = message};
  for (FieldReader f(message, "TensorProto"); f.next();) {
    if (f.number() == 8) tensor.name = f.text("name");
  }
  return tensor;
}

EncodedTensor parse_sparse_tensor(Encoded message) {
  EncodedTensor tensor{.message = message, .sparse = true};
  for (FieldReader f(message, "SparseTensorProto"); f.next();) {
    if (f.number() == 1) tensor.name = parse_tensor(f.message("values")).name;
  }
  return tensor;
}

void append_floats(std::string_view bytes, std::vector<float>& values) {
  for (size_t i = 0; i < bytes.size(); i += sizeof(float)) {
    std::memcpy(&values.emplace_back(), bytes.data() + i, sizeof(float));
  }
}

// The oldest files do not state an attribute's kind, and some writers leave out a zero or an empty
// list, so the kind comes from the value if there is one and from the statement otherwise.
Attribute parse_attribute(Encoded message, int depth) {
  using enum Attribute::Kind;
  Attribute a;
  int64_t stated = 0;
  for (FieldReader f(message, "AttributeProto"); f.next();) {
    switch (f.number()) {
      case 1: a.name = f.text("name"); break;
      case 2: a.kind = kFloat, a.real = f.real("f"); break;
      case 3: a.kind = kInt, a.integer = f.integer("i"); break;
      case 4: a.kind = kString, a.text = f.text("s"); break;
      case 5: a.kind = kTensor, a.tensor = parse_tensor(f.message("t")); break;
      case 6:
        a.kind = kGraph;
        a.graph = std::make_shared<GraphProto>(parse_graph(f.message("g"), depth + 1));
        break;
      case 7: a.kind = kFloats, append_floats(f.fixed_width_bytes("floats", 4), a.reals); break;
      case 8: a.kind = kInts, f.append_integers("ints", a.integers); break;
      case 9: a.kind = kStrings, a.texts.push_back(f.text("strings")); break;
      case 20: stated = f.integer("type"); break;
      case 21: a.reference = f.text("ref_attr_name"); break;
      case 22: a.kind = kTensor, a.tensor = parse_sparse_tensor(f.message("sparse_tensor")); break;
    }
  }
  for (const Attribute::Kind kind : {kFloat, kInt, kString, kFloats, kInts, kStrings}) {
    if (stated == static_cast<int>(kind)) a.kind = kind;
  }
  return a;
}

NodeProto parse_node(Encoded message, int depth) {
  NodeProto node;
  for (FieldReader f(message, "NodeProto"); f.next();) {
    switch (f.number()) {
      case 1: node.inputs.push_back(f.text("input")); break;
      case 2: node.outputs.push_back(f.text("output")); break;
      case 3: node.name = f.text("name"); break;
      case 4: node.op_type = f.text("op_type"); break;
      case 5: node.attributes.push_back(parse_attribute(f.message("attribute"), depth)); break;
      case 7: node.domain = canonical_domain(f.text("domain")); break;
      case 8: node.overload = f.text("overload"); break;
      case 9: {
        const auto [key, value] = parse_key_value(f.message("metadata_props"));
        if (key == "pkg.torch.onnx.stack_trace") node.stack_trace = value;
      }
    }
  }
  return node;
}

std::vector<DeclaredDim> parse_shape(Encoded message) {
  std::vector<DeclaredDim> shape;
  for (FieldReader f(message, "TensorShapeProto"); f.next();) {
    if (f.number() != 1) continue;
    DeclaredDim& dim = shape.emplace_back();
    for (FieldReader d(f.message("dim"), "Dimension"); d.next();) {
      if (d.number() == 1) dim.size = d.integer("dim_value");
      if (d.number() == 2) dim.symbol = d.text("dim_param");
    }
  }
  return shape;
}

void parse_type(Encoded message, ValueInfo& info) {
  for (FieldReader f(message, "TypeProto"); f.next();) {
    switch (f.number()) {
      case 1:
        for (FieldReader t(f.message("tensor_type"), "TypeProto.Tensor"); t.next();) {
          if (t.number() == 1) info.element_type = t.integer("elem_type");
          if (t.number() == 2) info.shape = parse_shape(t.message("shape"));
        }
        break;
      case 4: info.container = "sequence"; break;
      case 5: info.container = "map"; break;
      case 7: info.container = "opaque"; break;
      case 8: info.container = "sparse tensor"; break;
      case 9: info.container = "optional"; break;
    }
  }
}

ValueInfo parse_value_info(Encoded message) {
  ValueInfo info;
  for (FieldReader f(message, "ValueInfoProto"); f.next();) {
    if (f.number() == 1) info.name = f.text("name");
    if (f.number() == 2) parse_type(f.message("type"), info);
  }
  return info;
}

// The file's own fields are kept under keys that start "onnx.", beside the author's entries.
void keep(Metadata* metadata, const char* field, std::string_view value) {
  if (metadata && !value.empty()) (*metadata)[format_text("onnx.{}", field)] = value;
}

GraphProto parse_graph(Encoded message, int depth, Metadata* metadata) {
  require(depth <= kMaxSubgraphDepth,
          "subgraphs are nested more than {} deep at byte {}, which is Pippin's limit\n"
          "  help: flatten the control flow and export again",
          kMaxSubgraphDepth, message.offset);
  GraphProto graph;
  for (FieldReader f(message, "GraphProto"); f.next();) {
    switch (f.number()) {
      case 1: graph.nodes.push_back(parse_node(f.message("node"), depth)); break;
      case 2: keep(metadata, "graph_name", f.text("name")); break;
      case 5: graph.initializers.push_back(parse_tensor(f.message("initializer"))); break;
      case 10: keep(metadata, "graph_doc_string", f.text("doc_string")); break;
      case 11: graph.inputs.push_back(parse_value_info(f.message("input"))); break;
      case 12: graph.outputs.push_back(parse_value_info(f.message("output"))); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(f.message("sparse_initializer")));
    }
  }
  return graph;
}

void parse_opset(Encoded message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (FieldReader f(message, "OperatorSetIdProto"); f.next();) {
    if (f.number() == 1) domain = canonical_domain(f.text("domain"));
    if (f.number() == 2) version = f.integer("version");
  }
  opsets[domain] = version;
}

void parse_function(Encoded message, ModelProto& model) {
  FunctionProto function;
  std::string_view domain, name, overload;
  for (FieldReader f(message, "FunctionProto"); f.next();) {
    switch (f.number()) {
      case 1: name = f.text("name"); break;
      case 4: function.body.inputs.push_back({.name = f.text("input")}); break;
      case 5: function.body.outputs.push_back({.name = f.text("output")}); break;
      case 7: function.body.nodes.push_back(parse_node(f.message("node"), 0)); break;
      case 9: parse_opset(f.message("opset_import"), function.opsets); break;
      case 10: domain = canonical_domain(f.text("domain")); break;
      case 11: function.defaults.push_back(parse_attribute(f.message("attribute_proto"), 0)); break;
      case 13: overload = f.text("overload"); break;
    }
  }
  model.functions[{domain, name, overload}] = std::move(function);
}

}  // namespace

std::string_view NodeProto::label() const {
  if (!name.empty()) return name;
  for (const std::string_view output : outputs) {
    if (!output.empty()) return output;
  }
  return {};
}

std::string NodeProto::qualified_op() const {
  return format_text("{}{}{}", domain, domain.empty() ? "" : ".", op_type);
}

const FunctionProto* ModelProto::function_called_by(const NodeProto& node) const {
  const auto found = functions.find({node.domain, node.op_type, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

KeyValue parse_key_value(Encoded message) {
  KeyValue entry;
  for (FieldReader f(message, "StringStringEntryProto"); f.next();) {
    if (f.number() == 1) entry.first = f.text("key");
    if (f.number() == 2) entry.second = f.text("value");
  }
  return entry;
}

ModelProto parse_model(std::string_view file) {
  ModelProto model;
  Metadata* const metadata = &model.metadata;
  bool has_graph = false;
  for (FieldReader f({file}, "ModelProto"); f.next();) {
    switch (f.number()) {
      case 2: keep(metadata, "producer_name", f.text("producer_name")); break;
      case 3: keep(metadata, "producer_version", f.text("producer_version")); break;
      case 4: keep(metadata, "domain", f.text("domain")); break;
      case 5: keep(metadata, "model_version", std::to_string(f.integer("model_version"))); break;
      case 6: keep(metadata, "doc_string", f.text("doc_string")); break;
      case 7: has_graph = true, model.graph = parse_graph(f.message("graph"), 0, metadata); break;
      case 8: parse_opset(f.message("opset_import"), model.opsets); break;
      case 14: model.metadata.emplace(parse_key_value(f.message("metadata_props"))); break;
      case 25: parse_function(f.message("functions"), model); break;
    }
  }
  require(has_graph,
          "the file is truncated, or is no ONNX model: it ends at byte {} without field 'graph'\n"
          "  help: download or export the model again",
          file.size());
  return model;
}

}  // namespace pippin::onnx
