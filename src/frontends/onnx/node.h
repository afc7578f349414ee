// What an importer sees of an ONNX node, and the table of importers.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/diagnostic.h"
#include "base/require.h"
#include "ir/builder.h"

namespace pippin::onnx {

struct Attribute;
struct NodeProto;
class Scope;

// What a name in an ONNX graph stands for. Sequences and optionals exist only while importing: an
// optional is its content or nothing, and a sequence is a list of values or, if its length is not
// known, one tensor with the items along its first axis.
struct Datum {
  Value tensor;
  std::shared_ptr<Values> sequence;  // Shared between names, so only a sole owner may change it.
  Value stacked;
  // In a loop's body: `sequence` has only what this iteration adds to that carried value.
  std::optional<int> appends_to;
  int packed_bits = 0;  // 2 or 4, if the tensor's 8-bit integers stand for narrower ones.
  Value as_float;       // The integers of `tensor` by a faster route, for a cast to floats to use.
  // For a model's output whose rank depends on sizes: that rank, as an i64 scalar. `tensor` has
  // the largest rank possible, with leading axes of size 1 to make it up.
  Value true_rank;

  bool exists() const { return tensor || sequence || stacked; }
};
using Data = std::vector<Datum>;

// The driver rejects inputs and attributes that go unread, and used outputs left unbound, so
// nothing in a file is silently ignored.
class OnnxNode {
 public:
  OnnxNode(const NodeProto& proto, Scope& scope);

  int64_t opset() const;             // Of the default domain.
  void note(Diagnostic note) const;  // Adds this node as its place.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Datum& datum(int index);
  Value input(int index);
  Value input(int index, int rank);  // Checks the rank.
  Value optional_input(int index);   // Value{} if left out or empty.
  Values inputs(int first = 0);
  const Values& sequence(int index);  // One of known length.
  // Input 0, with a list of items that may be changed. It is copied only if it will be read again.
  Datum take_sequence();

  // For what moved from an attribute to an input in some opset: whichever the node has.
  Value operand(std::string_view attribute, int index);
  Value optional_operand(std::string_view attribute, int index);

  bool has(std::string_view name) const;
  void ignore(std::string_view name);
  // Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  float real(std::string_view name, std::optional<float> fallback = {});
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {});
  Ints integers(std::string_view name, std::optional<Ints> fallback = {});
  Floats reals(std::string_view name);                         // Empty if absent.
  std::vector<std::string_view> texts(std::string_view name);  // Likewise.
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {});  // Positive.
  int axis(std::string_view name, int64_t fallback, Value x);
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  Datum constant(std::string_view name);  // From a tensor, a number or a list of numbers.

  // The position of a string attribute among `options`. If it is absent, that of `fallback`.
  int choice(std::string_view name, std::initializer_list<std::string_view> options,
             int fallback = 0);

  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool is_used(int output) const;
  void bind(int output, Value value) { bind(output, Datum{value}); }
  void bind(int output, Datum datum);
  void bind_all(const Data& data);

  // Builds a graph attribute with `b`, which is the node's builder or that of a region inside it.
  Data subgraph(std::string_view name, Builder& b, const Data& arguments);

  // Builds all that follows this node in its graph, given the node's outputs, and returns the
  // graph's outputs. An importer that does so ends with `end_graph` rather than `bind`.
  Data rest_of_graph(Builder& b, const Data& outputs);
  void end_graph(Data graph_outputs) { graph_outputs_ = std::move(graph_outputs); }

  bool ends_model() const;  // Whether the outputs of this node's graph are those of the model.
  int forks() const;        // How many calls of `rest_of_graph` this node is built within.

  // An operator on half floats that takes several steps is built again in f32, so that it rounds
  // once. One that stands for several layers, or whose rounding is its purpose, says so with this.
  void keep_roundings() { keeps_roundings_ = true; }

  // Throws if the import has run into one of its limits. Such an error must not be worked around.
  void check_limits() const;

 private:
  friend class Scope;
  friend void import_rounding_once(void (*importer)(OnnxNode&, Builder&), OnnxNode& n, Builder& b);

  struct NamedAttribute {
    std::string_view name;
    const Attribute* value;
    bool read = false;
  };

  const Attribute* find(std::string_view name, bool required);
  void require_all_understood() const;

  const NodeProto& proto_;
  Scope& scope_;
  std::vector<NamedAttribute> attributes_;
  Data inputs_;
  std::vector<bool> input_read_;
  std::vector<std::optional<Datum>> outputs_;
  std::optional<Data> graph_outputs_;
  bool keeps_roundings_ = false;
};

using Importer = void (*)(OnnxNode& n, Builder& b);

// Runs an importer, and runs it again on inputs widened to f32 if it rounded between its steps.
void import_rounding_once(Importer importer, OnnxNode& n, Builder& b);

// By operator, with any domain but the default in front: "Conv", "com.microsoft.Gelu".
class ImporterTable {
 public:
  static const ImporterTable& get();

  void add(std::string_view op, Importer importer);
  Importer find(std::string_view op) const;

 private:
  std::map<std::string_view, Importer> importers_;
};

}  // namespace pippin::onnx
