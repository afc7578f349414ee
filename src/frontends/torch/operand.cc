#include "frontends/torch/operand.h"

#include <array>

#include "base/require.h"
#include "ir/ops/core.h"

namespace pippin::torch {
namespace {

int category(DType dtype) {
  if (dtype == DType::kBool) return 0;
  return is_float(dtype) ? 2 : 1;
}

// torch.promote_types.
DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  if (is_float(a)) return DType::kF32;
  require(size_of(a) == 1, "PyTorch has no type that holds both {} and {}", a, b);
  return DType::kI16;
}

}  // namespace

Operand::Operand(Kind kind) : kind_(kind) {}
Operand::Operand(Variable tensor) : kind_(Kind::kTensor), tensor_(std::move(tensor)) {}
Operand::Operand(Value tensor) : Operand(Variable(tensor)) {}
Operand::Operand(Term tensor) : Operand(tensor.value) {}
Operand::Operand(Operands list) : kind_(Kind::kList), list_(std::move(list)) {}
Operand::Operand(const Values& tensors) : Operand(Operands(tensors.begin(), tensors.end())) {}

// Out of line, or every importer would carry its own copy.
Operand::Operand(const Operand&) = default;
Operand::Operand(Operand&&) noexcept = default;
Operand& Operand::operator=(const Operand&) = default;
Operand& Operand::operator=(Operand&&) noexcept = default;
Operand::~Operand() = default;

Operand Operand::boolean(bool value) {
  Operand result(Kind::kBool);
  result.integer_ = value ? 1 : 0;
  return result;
}

Operand Operand::integer(Dim value) {
  Operand result(Kind::kInteger);
  result.integer_ = std::move(value);
  return result;
}

Operand Operand::real(double value) {
  Operand result(Kind::kReal);
  result.real_ = value;
  return result;
}

Operand Operand::text(std::string value) {
  Operand result(Kind::kText);
  result.text_ = std::move(value);
  return result;
}

Operand Operand::element_type(DType value) {
  Operand result(Kind::kElementType);
  result.element_type_ = value;
  return result;
}

Operand Operand::complex(Value real, Value imaginary) {
  Operand result(Kind::kComplex);
  result.list_ = {real, imaginary};
  return result;
}

Operand Operand::complex_number(double real, double imaginary) {
  Operand result(Kind::kComplex);
  result.list_ = {Operand::real(real), Operand::real(imaginary)};
  return result;
}

Operand Operand::complex_type(DType part) {
  Operand result(Kind::kComplex);
  result.list_.assign(2, element_type(part));
  return result;
}

Operand Operand::computed(Builder& b, Value scalar, int64_t min, int64_t max) {
  scalar = b.reshape(scalar, {});
  const Tensor* constant = scalar.constant();
  Operand result(Kind::kReal);
  if (is_float(scalar.dtype())) {
    if (constant) return real(constant->at(0));
  } else if (scalar.dtype() == DType::kBool) {
    if (constant) return boolean(constant->at(0) != 0);
    result.kind_ = Kind::kBool;
  } else {
    if (const std::optional<Shape> known = known_dims(scalar)) return integer(known->front());
    // The binding is dropped as dead unless some size turns out to use it.
    result = integer(b.fresh_dim(min, max));
    b.add(BindDims{Shape{result.integer_}}, b.cast(scalar, DType::kI64));
  }
  result.computed_ = scalar;
  return result;
}

void Operand::expect(bool is_right, std::string_view wanted) const {
  static constexpr std::array kNames = {"None",       "a tensor", "a bool",
                                        "an integer", "a float",  "a string",
                                        "a dtype",    "a list",   "a complex tensor"};
  require(is_right, "found {} where {} is needed{}", kNames[static_cast<int>(kind_)], wanted,
          is_complex() ? "\n  help: use torch.view_as_real of it" : "");
}

const Variable& Operand::as_variable() const {
  expect(is_tensor(), "a tensor");
  return *tensor_;
}

const Operands& Operand::as_list() const {
  expect(is_list(), "a list");
  return list_;
}

const Operands& Operand::as_parts() const {
  expect(is_complex(), "a complex tensor");
  return list_;
}

Dim Operand::as_dim() const {
  expect(is_integer() || (kind_ == Kind::kBool && !computed_), "an integer");
  return integer_;
}

double Operand::as_number() const {
  expect(is_number(), "a number");
  require(is_fixed_number(),
          "this argument is computed as the model runs, and Pippin needs it fixed\n"
          "  help: pass a Python constant");
  return is_real() ? real_ : static_cast<double>(integer_.value());
}

const std::string& Operand::as_text() const {
  expect(is_text(), "a string");
  return text_;
}

DType Operand::as_element_type() const {
  expect(kind_ == Kind::kElementType, "a dtype");
  return element_type_;
}

DType Operand::dtype() const {
  if (is_tensor()) return tensor_->dtype();
  expect(is_number(), "a tensor or a number");
  if (kind_ == Kind::kBool) return DType::kBool;
  return is_real() ? DType::kF32 : DType::kI64;
}

Value Operand::as_value(Builder& b, DType dtype) const {
  if (is_tensor()) return b.cast(tensor_->read(b), dtype);
  expect(is_number(), "a tensor or a number");
  if (computed_) return b.cast(computed_, dtype);
  if (is_real()) return b.scalar(real_, dtype);
  return b.cast(b.dim(integer_), dtype);
}

DType result_type(const Operands& operands) {
  std::array<std::optional<DType>, 3> ranks;  // With axes, without, and Python numbers.
  for (const Operand& operand : operands) {
    if (operand.is_none()) continue;
    int rank = 2;
    if (operand.is_tensor()) rank = operand.as_variable().rank() > 0 ? 0 : 1;
    ranks[rank] = promote(ranks[rank].value_or(operand.dtype()), operand.dtype());
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : ranks) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  if (!result) fail("there are no operands");
  return *result;
}

int64_t fixed(const Dim& size, std::string_view what) {
  require(size.is_static(),
          "{} is {}, which changes from run to run, and Pippin needs it fixed\n"
          "  help: export again with that size static",
          what, size);
  return size.value();
}

}  // namespace pippin::torch
