// What an importer of one MIL operation sees: its arguments, its blocks and its results.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/require.h"
#include "frontends/coreml/import.h"
#include "ir/builder.h"
#include "ir/compose/arithmetic.h"
#include "ir/model.h"
#include "mil/program.h"

namespace pippin::coreml {

// What a MIL name stands for. A list is held as one tensor, with a row for each element.
struct Operand {
  Value value;                            // For a state, what it holds now.
  const mil::Literal* literal = nullptr;  // In place of `value`, for strings.
  bool is_state = false;
};

// The names that one block defines.
class Scope {
 public:
  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}

  void define(const std::string& name, Operand operand);
  const Operand& find(const std::string& name) const;
  Value tensor(const std::string& name) const;
  void write_state(const std::string& name, Value value);

 private:
  const Scope* outer_;
  std::unordered_map<std::string, Operand> operands_;
};

// What the operations of one function share.
struct Context {
  mil::Opset opset;
  Model& model;  // For notes and metadata.
  Purpose purpose = Purpose::kSimulate;
  const std::map<std::string, std::string>& checks;  // Those of the mil::Function.
};

// Parameters are looked up among the operation's inputs, then its attributes.
class Call {
 public:
  Call(const mil::Operation& op, Scope& scope, Builder& builder, const Context& context);

  const mil::Operation& op() const { return op_; }
  const Context& context() const { return context_; }
  bool since(mil::Opset opset) const { return context_.opset >= opset; }

  bool has(const std::string& name) const;
  void ignore(const std::string& name) { read_.insert(name); }

  Value input(const std::string& name);
  Values inputs(const std::string& name);
  Term term(const std::string& name) { return {builder_, input(name)}; }
  // A weight for `x`, or Value{} if there is none. From CoreML7 on it may have another float type.
  Value weight(const std::string& name, Value x);

  // Parameters that must be constant. Those without a fallback are required.
  Tensor constant(const std::string& name);
  double number(const std::string& name, std::optional<double> fallback = {});
  float real(const std::string& name, std::optional<double> fallback = {});
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {});
  bool flag(const std::string& name, bool fallback = false);
  Ints integers(const std::string& name);
  Ints integers(const std::string& name, size_t count, std::optional<int64_t> fallback = {});
  int axis(const std::string& name, int rank, std::optional<int64_t> fallback = {});
  std::string text(const std::string& name, const char* fallback = nullptr);
  DType dtype(const std::string& name, const char* fallback = nullptr);
  std::vector<Operand> operands(const std::string& name);
  Operand operand(const std::string& name);

  // The value beside the parameter's text, whatever its case.
  template <class T>
  T choice(const std::string& name, const char* fallback,
           std::initializer_list<std::pair<std::string_view, T>> choices) {
    std::vector<std::string_view> spellings;
    for (const auto& entry : choices) spellings.push_back(entry.first);
    return choices.begin()[find_choice(name, fallback, spellings)].second;
  }

  // An integer vector or scalar as sizes, whether it is constant or computed.
  Shape sizes(const std::string& name, int64_t min = 0);

  // Adds a nested block's operations, and returns its outputs.
  Values import_block(size_t index, Builder& b, const Values& arguments = {}) const;
  void write_state(const std::string& name, Value value);

  void bind(Value result) { results_.push_back({.value = result}); }
  void bind(const Values& results);
  void bind(const Operand& result) { results_.push_back(result); }

  // Checks the results against their declared types, and gives them their names.
  void finish();

 private:
  Operand hold(const mil::Literal& literal);
  size_t find_choice(const std::string& name, const char* fallback,
                     const std::vector<std::string_view>& spellings);

  const mil::Operation& op_;
  Scope& scope_;
  Builder& builder_;
  const Context& context_;
  std::set<std::string> read_;
  std::vector<Operand> results_;
};

using Importer = std::function<void(Call&, Builder&)>;

class ImporterTable {
 public:
  struct Entry {
    mil::Opset since;
    Importer import;
  };

  void add(std::string_view type, Importer import);
  void add(std::string_view type, mil::Opset since, Importer import);
  const Entry* find(std::string_view type) const;

 private:
  std::map<std::string_view, Entry> entries_;
};

const ImporterTable& importers();

void add_compression_importers(ImporterTable& table);
void add_control_importers(ImporterTable& table);
void add_elementwise_importers(ImporterTable& table);
void add_index_importers(ImporterTable& table);
void add_layer_importers(ImporterTable& table);
void add_layout_importers(ImporterTable& table);
void add_random_importers(ImporterTable& table);
void add_recurrent_importers(ImporterTable& table);
void add_reduce_importers(ImporterTable& table);
void add_resize_importers(ImporterTable& table);
void add_suppression_importers(ImporterTable& table);

// Throws one Error that lists every entry, if there are any: a type, and the first layer that has
// it.
void refuse_unknown(const std::map<std::string, std::string>& unknown, std::string_view noun,
                    std::string_view help);

// Adds the block's operations, defining their results in `scope`.
void import_operations(const mil::Block& block, Scope& scope, Builder& b, const Context& context);

// `value` with the declared sizes, or Value{} if it cannot have that type. Core ML holds a program
// to a size that is declared fixed, and so does the result.
Value as_declared(Builder& b, Value value, const mil::Type& type);

// For one MIL operation that takes several steps: works in f32, so that fp16 is rounded only once.
Value in_f32(Term x, const std::function<Value(Term)>& formula);

}  // namespace pippin::coreml
