// The structure of an ONNX file. Names point into the file, and tensors stay encoded until used.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/ints.h"
#include "io/protobuf.h"

namespace pippin::onnx {

inline constexpr int kMaxSubgraphDepth = 64;

using protobuf::Encoded;
using protobuf::FieldReader;

using Names = std::vector<std::string_view>;
using Opsets = std::map<std::string_view, int64_t>;  // By domain; the default domain is "".
using KeyValue = std::pair<std::string_view, std::string_view>;

struct EncodedTensor {
  std::string_view name;
  Encoded message;
  bool sparse = false;
};

struct GraphProto;

struct Attribute {
  // In the order of the file format's numbers.
  enum class Kind { kOther, kFloat, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings };

  std::string_view name;
  std::string_view reference;  // In a function: the caller's attribute that gives the value.
  Kind kind = Kind::kOther;
  float real = 0;
  int64_t integer = 0;
  std::string_view text;
  std::vector<float> reals;
  Ints integers;
  Names texts;
  EncodedTensor tensor;
  std::shared_ptr<GraphProto> graph;
};

struct NodeProto {
  std::string_view name, op_type, domain, overload;
  std::string_view stack_trace;
  Names inputs, outputs;
  std::vector<Attribute> attributes;

  // Set by `schedule`.
  std::vector<bool> output_used;
  bool is_last_to_read_first_input = false;

  std::string_view label() const;  // Its name, or failing that its first output's.
  std::string qualified_op() const;
};

struct DeclaredDim {
  std::optional<int64_t> size;
  std::string_view symbol;
};

struct ValueInfo {
  std::string_view name;
  const char* container = nullptr;  // "sequence", "map" and so on; null for a plain tensor.
  int64_t element_type = 0;
  std::optional<std::vector<DeclaredDim>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<EncodedTensor> initializers;
  std::vector<ValueInfo> inputs, outputs;
};

struct FunctionProto {
  GraphProto body;
  Opsets opsets;
  std::vector<Attribute> defaults;
};

using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::map<FunctionKey, FunctionProto> functions;  // By domain, name and overload.
  std::map<std::string, std::string> metadata;

  const FunctionProto* function_called_by(const NodeProto& node) const;
};

ModelProto parse_model(std::string_view file);
KeyValue parse_key_value(Encoded message);

}  // namespace pippin::onnx
