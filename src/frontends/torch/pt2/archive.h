// The contents of a torch.export archive, as plain data.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "frontends/torch/operand.h"
#include "ir/model.h"

namespace pippin::torch {

struct ExportedGraph;

struct Argument {
  enum class Kind : uint8_t { kLiteral, kTensor, kNumber, kList, kGraph, kUnreadable };

  Kind kind = Kind::kLiteral;
  Operand literal;
  std::string name;  // Of a tensor or a number in the graph; or what the unreadable thing is.
  std::vector<Argument> items;
  std::shared_ptr<const ExportedGraph> graph;
};

struct ExportedNode {
  struct Input {
    std::string name;
    bool is_positional = false;
    Argument argument;
  };

  Source source;  // Its `op_type` is the target.
  std::vector<Input> inputs;
  std::vector<Argument> outputs;
};

// What PyTorch recorded about a tensor while it traced the model.
struct TensorRecord {
  std::optional<DType> dtype;
  int64_t dtype_code = 0;
  bool is_complex = false;  // `dtype` is then that of each part.
  // Each is absent if one of its numbers is beyond what a Dim can express.
  std::optional<Shape> sizes;
  std::optional<Layout> layout;

  DType supported_dtype() const;  // Throws, naming the type, if Pippin lacks it.
};

struct ExportedGraph {
  std::vector<Argument> inputs;
  std::vector<ExportedNode> nodes;
  std::vector<Argument> outputs;
  std::unordered_map<std::string, TensorRecord> tensors;
  std::unordered_map<std::string, Dim> integers;
};

// What an input or an output of the graph is for.
struct Role {
  enum class Kind : uint8_t { kUser, kWeight, kFixed, kMutatedInput };

  Kind kind = Kind::kUser;
  std::string name;  // Of the weight that is read or written, or of the mutated input.
};

// Weights may share a file: tied ones wholly, and slices of one tensor in part.
struct Weight {
  std::string path;
  Bytes storage;
  TensorRecord record;

  // Without a copy, unless it is strided. Complex parts lie along one more axis.
  Tensor load() const;
};

struct ExportedProgram {
  ExportedGraph graph;
  std::vector<Role> input_roles;
  std::vector<Role> output_roles;
  std::optional<Structure> input_structure;
  std::optional<Structure> output_structure;
  std::map<std::string, Weight> weights;  // Parameters, buffers and constants.
  std::vector<std::string> guards;
  std::string torch_version;

  // How many blocks of memory the example inputs lay in, if they were saved.
  std::optional<int64_t> example_storages;

  // What pippin.compile knew of the module: that it was in evaluation mode, and for each fixed
  // argument whether a call that leaves it out means the same value.
  bool was_evaluating = false;
  std::map<std::string, bool> optional_arguments;
};

ExportedProgram read_archive(const Bytes& file);

}  // namespace pippin::torch
