// A function with its names resolved, for rules to query. Every query has an answer even when the
// program is malformed, so that a rule need not guard against what another rule reports.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "mil/program.h"

namespace pippin::mil::rules {

struct Step;

// A default Value stands for one that is absent or undefined.
struct Value {
  std::string_view name;
  Type type = {.kind = Type::Kind::kOther};
  const Literal* literal = nullptr;
  const Step* producer = nullptr;
  std::vector<const Step*> users;
  bool is_constant = false;  // A literal, or computed from constants alone.
  bool is_input = false;     // Of the function.

  bool is_tensor() const { return type.kind == Type::Kind::kTensor; }
  bool is(DType dtype) const { return is_tensor() && type.dtype == dtype; }
  int rank() const { return static_cast<int>(type.shape.size()); }
  int64_t dim(int64_t axis) const;  // A negative axis counts from the end.
  bool is_static() const { return !contains(type.shape, kUnknownSize); }
  double element_count() const;  // With an unknown size as 1.

  // The step that makes this if it has the type `op_type`, looking through casts; otherwise null.
  const Step* made_by(std::string_view op_type) const;

  // A literal's contents. They are empty for anything else, and for a large weight.
  std::vector<double> numbers() const;
  Ints ints() const;
  std::string_view text() const;
  int64_t int_at(size_t index, int64_t otherwise) const;
};

struct Step {
  const Operation& op;
  Opset opset;
  std::map<std::string_view, std::vector<const Value*>> operands;
  std::vector<const Value*> results;
  std::vector<std::string> faults;  // In the names that it uses and defines.

  bool has(std::string_view parameter) const { return operands.contains(parameter); }
  const Value& operator[](std::string_view parameter) const;
  const Value& result() const;
  bool is_constant() const { return op.type.starts_with("const"); }  // Or a compressed one.
  bool is_any_of(std::string_view op_types) const;                   // Separated by spaces.
  std::string layer() const;
};

class Dataflow {
 public:
  explicit Dataflow(const Function& function);
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;

  const std::deque<Step>& steps() const { return steps_; }  // Those of nested blocks too.
  const Value& find(std::string_view name) const;           // In the function's own block.
  const std::vector<std::string>& faults() const { return faults_; }  // Those not of a step.

 private:
  void add_block(const Block& block, std::vector<std::string>& faults);
  void add_step(const Operation& op);
  Value& define(const NamedType& declared, std::vector<std::string>& faults);

  Opset opset_;
  std::deque<Value> values_;
  std::deque<Step> steps_;
  std::unordered_map<std::string_view, Value*> scope_;
  std::vector<std::string_view> definitions_;  // The names in scope, oldest first.
  std::vector<std::string> faults_;
};

// The pieces of `text` between separators; none if it is empty.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace pippin::mil::rules
