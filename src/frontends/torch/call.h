// One call of an operator, as its importer sees it: arguments by name, with defaults filled in.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "base/require.h"
#include "frontends/torch/operand.h"

namespace pippin::torch {

class Call {
 public:
  // `parameters` is the operator's schema without types: "self, dim=0, keepdim=False".
  Call(Builder& builder, std::string_view parameters);

  size_t parameter_count() const { return arguments_.size(); }
  void set(size_t position, Operand operand);
  bool set(std::string_view name, Operand operand);  // False if there is no such parameter.

  // A parameter that this overload lacks is None, so overloads can share an importer.
  const Operand& operator[](std::string_view name) const;
  const Operand& at(size_t position) const { return arguments_[position].second; }
  std::string_view name_at(size_t position) const { return arguments_[position].first; }
  const Operand& first() const { return at(0); }
  bool has(std::string_view name) const { return !(*this)[name].is_none(); }

  const Variable& variable(std::string_view name) const;
  Term tensor(std::string_view name) const;
  Value optional_tensor(std::string_view name, DType dtype) const;  // Value{} for None.
  Term value(std::string_view name, DType dtype) const;             // A tensor or a number.
  Term term(Value value) const { return {b, value}; }

  Dim dim(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  bool flag(std::string_view name) const;  // None is false.
  DType dtype_or(DType fallback) const;    // The `dtype` argument.

  // A lone integer is a list of one, and None a list of none.
  Shape dims(std::string_view name) const;
  Ints ints(std::string_view name) const;
  Ints ints(std::string_view name, int count) const;  // A list of one is repeated.

  // These may count from the end. As in PyTorch, a scalar passes for a vector.
  int axis(std::string_view name, int rank) const;
  Ints axes(std::string_view name, int rank) const;  // Empty for a scalar.

  Builder& b;

 private:
  std::vector<std::pair<std::string_view, Operand>> arguments_;
};

// The pieces of `text` between separators, without spaces around them.
std::vector<std::string_view> split_list(std::string_view text, char separator);

}  // namespace pippin::torch
