// Element-wise ops. Operands have one element type and broadcast as in NumPy.
#pragma once

#include "ir/op.h"

namespace pippin {

// clang-format off
enum class UnaryKind : uint8_t {
  // On floats and integers.
  kAbs, kNeg, kSign, kRelu,
  // On bools (logical) and integers (bitwise).
  kNot,
  // From floats to bool.
  kIsNan, kIsInf,
  // On floats. Round goes to even.
  kFloor, kCeil, kRound, kTrunc, kSqrt, kRsqrt, kReciprocal, kExp, kExpm1, kLog, kLog1p, kErf,
  kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh,
  kSigmoid, kSilu, kGelu, kGeluTanh, kHardSwish, kSoftplus,
  kLeakyRelu,    // x < 0 ? alpha * x : x
  kElu,          // x < 0 ? alpha * (exp(x) - 1) : x
  kHardSigmoid,  // alpha * x + beta, clamped to [0, 1]
  kClamp,        // min(max(x, alpha), beta)
};

enum class BinaryKind : uint8_t {
  kAdd, kSub, kMul,
  kDiv,       // Integers truncate. An integer divisor of zero is an error, here and below.
  kFloorDiv,
  kRem,       // Takes the dividend's sign, as in C.
  kMod,       // Takes the divisor's sign, as in Python.
  kPow,
  kMin, kMax,  // NaN wins.
  kAtan2,
  kPRelu,     // a < 0 ? a * b : a
  kAnd, kOr, kXor,  // On bools (logical) and integers (bitwise).
  kShiftLeft, kShiftRight,
  kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual,  // To bool.
};
// clang-format on
EnumNames enum_names(UnaryKind);
EnumNames enum_names(BinaryKind);
bool is_comparison(BinaryKind kind);
bool is_commutative(BinaryKind kind);

struct Unary {
  static constexpr std::string_view kName = "unary";
  UnaryKind kind = UnaryKind::kAbs;
  float alpha = 0;
  float beta = 0;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("alpha", op.alpha), visit("beta", op.beta);
  }
  TensorType infer(const TensorType& x) const;
};

// Integer arithmetic wraps. Bools take only and, or, xor and the comparisons.
struct Binary {
  static constexpr std::string_view kName = "binary";
  BinaryKind kind = BinaryKind::kAdd;
  static void fields(auto& op, auto&& visit) { visit("kind", op.kind); }
  TensorType infer(const TensorType& a, const TensorType& b) const;
};

struct Select {
  static constexpr std::string_view kName = "select";
  static void fields(auto&, auto&&) {}
  TensorType infer(const TensorType& condition, const TensorType& if_true,
                   const TensorType& if_false) const;
};

// By the rules of `convert_elements`.
struct Cast {
  static constexpr std::string_view kName = "cast";
  DType to = DType::kF32;
  static void fields(auto& op, auto&& visit) { visit("to", op.to); }
  TensorType infer(const TensorType& x) const;
};

}  // namespace pippin
