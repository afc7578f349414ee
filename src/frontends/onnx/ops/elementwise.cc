#include <cmath>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/bitcast.h"

namespace pippin::onnx {
namespace {

using U = UnaryKind;
using B = BinaryKind;

template <UnaryKind kKind>
void import_unary(OnnxNode& n, Builder& b) {
  n.bind(0, Term{b, n.input(0)}.apply(kKind));
}

// Before opset 7, the second operand could be aligned at an axis of the first.
Value second_operand(OnnxNode& n, Builder& b) {
  const Value left = n.input(0), right = n.input(1);
  if (n.opset() >= 7) return right;
  n.ignore("broadcast");
  if (!n.has("axis")) return right;
  const int trailing = std::max(0, left.rank() - n.axis("axis", 0, left) - right.rank());
  return b.reshape(right, concat(right.shape(), Shape(trailing, Dim(1))));
}

template <BinaryKind kKind>
void import_binary(OnnxNode& n, Builder& b) {
  n.bind(0, Term{b, n.input(0)}.apply(kKind, second_operand(n, b)));
}

// A quantizer may add an integer bias to a layer's sums before it casts them to floats.
void import_add(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), y = second_operand(n, b);
  const Value of_x = n.datum(0).as_float, of_y = y == n.input(1) ? n.datum(1).as_float : Value();
  Datum sum{.tensor = Term{b, x}.apply(B::kAdd, y)};
  if (!of_x && !of_y) return n.bind(0, sum.tensor);
  sum.as_float =
      Term{b, of_x ? of_x : b.cast(x, DType::kF32)} + (of_y ? of_y : b.cast(y, DType::kF32));
  n.bind(0, sum);
}

Term combine_inputs(OnnxNode& n, Builder& b, BinaryKind kind) {
  Value result;
  for (const Value x : n.inputs()) result = result ? b.add(Binary{kind}, result, x) : x;
  return {b, result};
}

template <BinaryKind kKind>
void import_variadic(OnnxNode& n, Builder& b) {
  n.bind(0, combine_inputs(n, b, kKind));
}

void import_pow(OnnxNode& n, Builder& b) {
  const Term base{b, n.input(0)};
  const Value exponent = second_operand(n, b);
  const DType result = base.value.dtype();
  const DType dtype = is_float(exponent.dtype()) && !is_float(result) ? DType::kF64 : result;
  n.bind(0, base.cast(dtype).apply(B::kPow, b.cast(exponent, dtype)).cast(result));
}

void import_prelu(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), slope = n.input(1);
  const bool per_channel = n.opset() < 7 && slope.rank() == 1 && x.rank() > 1;
  n.bind(0, Term{b, x}.apply(B::kPRelu, per_channel ? along_axis(b, slope, 1, x.rank()) : slope));
}

void import_clip(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const Value low = n.optional_operand("min", 1), high = n.optional_operand("max", 2);
  const auto constant = [&](Value bound, double absent) {
    return bound ? uniform_value(as_scalar(b, bound)) : absent;
  };
  const std::optional<double> alpha = constant(low, -INFINITY), beta = constant(high, INFINITY);
  if (alpha && beta && is_float(x.dtype()) && x.dtype() != DType::kF64) {
    return n.bind(0, b.add(Unary{U::kClamp, float(*alpha), float(*beta)}, x));
  }
  const auto limit = [&](Value value, BinaryKind kind, Value bound) {
    return bound ? b.add(Binary{kind}, value, as_scalar(b, bound).cast(x.dtype()).value) : value;
  };
  n.bind(0, limit(limit(x, B::kMax, low), B::kMin, high));
}

void import_is_inf(OnnxNode& n, Builder& b) {
  const Term x{b, n.input(0)};
  const bool positive = n.flag("detect_positive", true), negative = n.flag("detect_negative", true);
  const Term infinite = x.apply(U::kIsInf);
  if (positive == negative) return n.bind(0, positive ? infinite : infinite & infinite.number(0));
  n.bind(0, infinite & (positive ? x > 0 : x < 0));
}

void cast_to(OnnxNode& n, Builder& b, DType dtype) {
  n.ignore("saturate");  // These two concern only the 8-bit floats.
  n.ignore("round_mode");
  const Value as_float = is_float(dtype) && dtype != DType::kF64 ? n.datum(0).as_float : Value{};
  n.bind(0, b.cast(as_float ? as_float : n.input(0), dtype));
}

Term gelu(OnnxNode& n, Builder& b) {
  const bool tanh = n.choice("approximate", {"none", "tanh"}) == 1;
  return Term{b, n.input(0)}.apply(tanh ? U::kGeluTanh : U::kGelu);
}

void bind_gated(OnnxNode& n, Term gate) {
  const Value values = n.input(1);
  require(may_equal(gate.value.shape(), values.shape()),
          "the gate {} and the values {} differ in shape", gate.value.type(), values.type());
  n.bind(0, gate * values);
}

void add_activations(ImporterTable& table) {
  table.add("Relu", import_unary<U::kRelu>);
  table.add("Sigmoid", import_unary<U::kSigmoid>);
  table.add("HardSwish", import_unary<U::kHardSwish>);
  table.add("Softplus", import_unary<U::kSoftplus>);
  table.add("PRelu", import_prelu);
  table.add("Clip", import_clip);
  table.add("LeakyRelu", [](OnnxNode& n, Builder& b) {
    n.bind(0, Term{b, n.input(0)}.apply(U::kLeakyRelu, n.real("alpha", 0.01f)));
  });
  table.add("Elu", [](OnnxNode& n, Builder& b) {
    n.bind(0, Term{b, n.input(0)}.apply(U::kElu, n.real("alpha", 1)));
  });
  table.add("Selu", [](OnnxNode& n, Builder& b) {
    const Term elu = Term{b, n.input(0)}.apply(U::kElu, n.real("alpha", 1.67326324f));
    n.bind(0, elu * n.real("gamma", 1.05070099f));
  });
  table.add("Celu", [](OnnxNode& n, Builder& b) {
    const float alpha = n.real("alpha", 1);
    const Term x{b, n.input(0)};
    n.bind(0, (x < 0).select((x / alpha).apply(U::kExpm1) * alpha, x));
  });
  table.add("HardSigmoid", [](OnnxNode& n, Builder& b) {
    const Unary op{U::kHardSigmoid, n.real("alpha", 0.2f), n.real("beta", 0.5f)};
    n.bind(0, b.add(op, n.input(0)));
  });
  table.add("Gelu", [](OnnxNode& n, Builder& b) { n.bind(0, gelu(n, b)); });
  table.add("GeGLU", [](OnnxNode& n, Builder& b) { bind_gated(n, gelu(n, b)); });
  table.add("SwiGLU", [](OnnxNode& n, Builder& b) {
    bind_gated(n, swish({b, n.input(0)}, n.real("alpha", 1)));
  });
  table.add("Swish",
            [](OnnxNode& n, Builder& b) { n.bind(0, swish({b, n.input(0)}, n.real("alpha", 1))); });
  table.add("Mish", [](OnnxNode& n, Builder& b) {
    const Term x{b, n.input(0)};
    n.bind(0, x * x.apply(U::kSoftplus).apply(U::kTanh));
  });
  table.add("Softsign", [](OnnxNode& n, Builder& b) {
    const Term x{b, n.input(0)};
    n.bind(0, x / (x.apply(U::kAbs) + 1));
  });
  table.add("ThresholdedRelu", [](OnnxNode& n, Builder& b) {
    const Term x{b, n.input(0)};
    n.bind(0, (x > n.real("alpha", 1)).select(x, x.number(0)));
  });
  table.add("Shrink", [](OnnxNode& n, Builder& b) {
    const float limit = n.real("lambd", 0.5f), bias = n.real("bias", 0);
    const DType dtype = n.input(0).dtype();
    const Term x = Term{b, n.input(0)}.cast(is_float(dtype) ? dtype : DType::kF64);
    const Term shrunk = (x < -limit).select(x + bias, (x > limit).select(x - bias, x.number(0)));
    n.bind(0, shrunk.cast(dtype));
  });
}

void add_functions(ImporterTable& table) {
  table.add("Abs", import_unary<U::kAbs>);
  table.add("Acos", import_unary<U::kAcos>);
  table.add("Acosh", import_unary<U::kAcosh>);
  table.add("Asin", import_unary<U::kAsin>);
  table.add("Asinh", import_unary<U::kAsinh>);
  table.add("Atan", import_unary<U::kAtan>);
  table.add("Atanh", import_unary<U::kAtanh>);
  table.add("BitwiseNot", import_unary<U::kNot>);
  table.add("Ceil", import_unary<U::kCeil>);
  table.add("Cos", import_unary<U::kCos>);
  table.add("Cosh", import_unary<U::kCosh>);
  table.add("Erf", import_unary<U::kErf>);
  table.add("Exp", import_unary<U::kExp>);
  table.add("Expm1", import_unary<U::kExpm1>);
  table.add("Floor", import_unary<U::kFloor>);
  table.add("IsInf", import_is_inf);
  table.add("IsNaN", import_unary<U::kIsNan>);
  table.add("Log", import_unary<U::kLog>);
  table.add("Log1p", import_unary<U::kLog1p>);
  table.add("Neg", import_unary<U::kNeg>);
  table.add("Not", import_unary<U::kNot>);
  table.add("Reciprocal", import_unary<U::kReciprocal>);
  table.add("Round", import_unary<U::kRound>);
  table.add("Sign", import_unary<U::kSign>);
  table.add("Sin", import_unary<U::kSin>);
  table.add("Sinh", import_unary<U::kSinh>);
  table.add("Sqrt", import_unary<U::kSqrt>);
  table.add("Tan", import_unary<U::kTan>);
  table.add("Tanh", import_unary<U::kTanh>);
}

void add_operators(ImporterTable& table) {
  table.add("Add", import_add);
  table.add("Sub", import_binary<B::kSub>);
  table.add("Mul", import_binary<B::kMul>);
  table.add("Div", import_binary<B::kDiv>);
  table.add("Pow", import_pow);
  table.add("And", import_binary<B::kAnd>);
  table.add("Or", import_binary<B::kOr>);
  table.add("Xor", import_binary<B::kXor>);
  table.add("BitwiseAnd", import_binary<B::kAnd>);
  table.add("BitwiseOr", import_binary<B::kOr>);
  table.add("BitwiseXor", import_binary<B::kXor>);
  table.add("Equal", import_binary<B::kEqual>);
  table.add("Less", import_binary<B::kLess>);
  table.add("LessOrEqual", import_binary<B::kLessEqual>);
  table.add("Greater", import_binary<B::kGreater>);
  table.add("GreaterOrEqual", import_binary<B::kGreaterEqual>);
  table.add("Sum", import_variadic<B::kAdd>);
  table.add("Min", import_variadic<B::kMin>);
  table.add("Max", import_variadic<B::kMax>);
  table.add("Mean", [](OnnxNode& n, Builder& b) {
    n.bind(0, combine_inputs(n, b, B::kAdd) / n.input_count());
  });
  table.add("Mod", [](OnnxNode& n, Builder& b) {
    n.bind(0, b.add(Binary{n.flag("fmod") ? B::kRem : B::kMod}, n.input(0), n.input(1)));
  });
  table.add("BitShift", [](OnnxNode& n, Builder& b) {
    const bool left = n.choice("direction", {"LEFT", "RIGHT"}) == 0;
    n.bind(0, b.add(Binary{left ? B::kShiftLeft : B::kShiftRight}, n.input(0), n.input(1)));
  });
  table.add("Where", [](OnnxNode& n, Builder& b) {
    n.bind(0, b.add(Select{}, n.input(0), n.input(1), n.input(2)));
  });
}

// Experimental operators that ONNX later dropped, and that old converters still left in files.
void add_dropped_operators(ImporterTable& table) {
  table.add("Affine", [](OnnxNode& n, Builder& b) {
    n.bind(0, Term{b, n.input(0)} * n.real("alpha", 1) + n.real("beta", 0));
  });
  table.add("ImageScaler", [](OnnxNode& n, Builder& b) {
    const Term scaled = Term{b, n.input(0, 4)} * n.real("scale", 1);
    if (!n.has("bias")) return n.bind(0, scaled);
    const Value bias = b.cast(n.constant("bias").tensor, scaled.value.dtype());
    n.bind(0, scaled + along_axis(b, bias, 1, 4));
  });
}

}  // namespace

Term swish(Term x, float alpha) {
  return alpha == 1 ? x.apply(U::kSilu) : x * (x * alpha).apply(U::kSigmoid);
}

void add_elementwise_importers(ImporterTable& table) {
  add_activations(table);
  add_functions(table);
  add_operators(table);
  add_dropped_operators(table);
  table.add("Identity", [](OnnxNode& n, Builder&) { n.bind(0, n.datum(0)); });
  table.add("BitCast",
            [](OnnxNode& n, Builder& b) { n.bind(0, b.add(Bitcast{n.dtype("to")}, n.input(0))); });
  table.add("Cast", [](OnnxNode& n, Builder& b) { cast_to(n, b, n.dtype("to")); });
  table.add("CastLike", [](OnnxNode& n, Builder& b) {
    require(n.datum(1).packed_bits == 0, "a cast to 2-bit or 4-bit integers is not supported");
    cast_to(n, b, n.input(1).dtype());
  });
}

}  // namespace pippin::onnx
