#include "ir/ops/elementwise.h"

#include "ir/ops/checks.h"

namespace pippin {

// clang-format off
EnumNames enum_names(UnaryKind) {
  static constexpr std::string_view kNames[] = {
      "abs", "neg", "sign", "relu", "not", "is_nan", "is_inf",
      "floor", "ceil", "round", "trunc", "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log",
      "log1p", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh",
      "acosh", "atanh", "sigmoid", "silu", "gelu", "gelu_tanh", "hard_swish", "softplus",
      "leaky_relu", "elu", "hard_sigmoid", "clamp"};
  static_assert(std::size(kNames) == static_cast<size_t>(UnaryKind::kClamp) + 1);
  return kNames;
}

EnumNames enum_names(BinaryKind) {
  static constexpr std::string_view kNames[] = {
      "add", "sub", "mul", "div", "floor_div", "rem", "mod", "pow", "min", "max", "atan2", "prelu",
      "and", "or", "xor", "shift_left", "shift_right",
      "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"};
  static_assert(std::size(kNames) == static_cast<size_t>(BinaryKind::kGreaterEqual) + 1);
  return kNames;
}
// clang-format on

bool is_comparison(BinaryKind kind) { return kind >= BinaryKind::kEqual; }

bool is_commutative(BinaryKind kind) {
  using enum BinaryKind;
  return kind == kAdd || kind == kMul || kind == kMin || kind == kMax || kind == kAnd ||
         kind == kOr || kind == kXor || kind == kEqual || kind == kNotEqual;
}

TensorType Unary::infer(const TensorType& x) const {
  if (kind < UnaryKind::kNot) {
    require_number(x);
  } else if (kind == UnaryKind::kNot) {
    require(!is_float(x.dtype), "needs bools or integers, not {}", x);
  } else {
    require_float(x);
  }
  const bool is_test = kind == UnaryKind::kIsNan || kind == UnaryKind::kIsInf;
  return {is_test ? DType::kBool : x.dtype, x.shape};
}

TensorType Binary::infer(const TensorType& a, const TensorType& b) const {
  using enum BinaryKind;
  require_same_dtype(a, b);
  if (kind == kAtan2) require_float(a);
  if (kind < kAnd || kind == kShiftLeft || kind == kShiftRight) require_number(a);
  if (kind >= kAnd && kind <= kShiftRight)
    require(!is_float(a.dtype), "{} cannot take {}", kind, a);
  return {is_comparison(kind) ? DType::kBool : a.dtype, broadcast_shapes(a.shape, b.shape)};
}

TensorType Select::infer(const TensorType& condition, const TensorType& if_true,
                         const TensorType& if_false) const {
  require_dtype(condition, DType::kBool, "the condition");
  require_same_dtype(if_true, if_false);
  return {if_true.dtype,
          broadcast_shapes(condition.shape, broadcast_shapes(if_true.shape, if_false.shape))};
}

TensorType Cast::infer(const TensorType& x) const { return {to, x.shape}; }

}  // namespace pippin
