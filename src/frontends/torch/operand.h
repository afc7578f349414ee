// What PyTorch's operators take and return, and the element type that a mix of them has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontends/torch/variable.h"
#include "ir/compose/arithmetic.h"

namespace pippin::torch {

class Operand;
using Operands = std::vector<Operand>;

// Each accessor throws an Error if the operand is of another kind.
class Operand {
 public:
  Operand() = default;  // None.
  Operand(Variable tensor);
  Operand(Value tensor);
  Operand(Term tensor);
  Operand(Operands list);
  Operand(const Values& tensors);

  static Operand boolean(bool value);
  static Operand integer(Dim value);
  static Operand real(double value);
  static Operand text(std::string value);
  static Operand element_type(DType value);

  static Operand complex(Value real, Value imaginary);
  static Operand complex_number(double real, double imaginary);
  static Operand complex_type(DType part);

  // A Python number held in a scalar of the graph. An integer also becomes a Dim with these bounds.
  static Operand computed(Builder& b, Value scalar, int64_t min = -Dim::kUnbounded,
                          int64_t max = Dim::kUnbounded);

  Operand(const Operand&);
  Operand(Operand&&) noexcept;
  Operand& operator=(const Operand&);
  Operand& operator=(Operand&&) noexcept;
  ~Operand();

  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }
  bool is_complex() const { return kind_ == Kind::kComplex; }  // A tensor, a number or a type.
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_integer() const { return kind_ == Kind::kInteger; }
  bool is_text() const { return kind_ == Kind::kText; }
  bool is_real() const { return kind_ == Kind::kReal; }
  bool is_number() const { return kind_ == Kind::kBool || is_integer() || is_real(); }
  bool is_computed() const { return static_cast<bool>(computed_); }
  bool is_fixed_number() const { return is_number() && !computed_ && integer_.is_static(); }

  const Variable& as_variable() const;
  const Operands& as_list() const;
  const Operands& as_parts() const;  // Of something complex: real, then imaginary.
  Dim as_dim() const;
  double as_number() const;
  const std::string& as_text() const;
  DType as_element_type() const;

  // Of a tensor or a number.
  DType dtype() const;
  Value as_value(Builder& b, DType dtype) const;

 private:
  enum class Kind : uint8_t {
    kNone,
    kTensor,
    kBool,
    kInteger,
    kReal,
    kText,
    kElementType,
    kList,
    kComplex
  };

  explicit Operand(Kind kind);
  void expect(bool is_right, std::string_view wanted) const;

  Kind kind_ = Kind::kNone;
  DType element_type_ = DType::kF32;
  std::optional<Variable> tensor_;
  Dim integer_;  // Bools too.
  double real_ = 0;
  Value computed_;
  std::string text_;
  Operands list_;
};

// torch.result_type: tensors with axes outrank those without, and both outrank Python numbers,
// unless the lower rank brings a higher category (bool, integer, float). Nones are passed over.
DType result_type(const Operands& operands);

// The type in which an op on floats computes an operand of this type.
inline DType as_float_type(DType dtype) { return is_float(dtype) ? dtype : DType::kF32; }

// A size that the graph cannot leave open.
int64_t fixed(const Dim& size, std::string_view what);

}  // namespace pippin::torch
