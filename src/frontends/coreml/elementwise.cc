// Element-wise operations and activations.
#include "frontends/coreml/call.h"
#include "ir/compose/shapes.h"
#include "ir/ops/norm.h"

namespace pippin::coreml {
namespace {

using U = UnaryKind;
using B = BinaryKind;

constexpr std::pair<std::string_view, U> kUnary[] = {
    {"abs", U::kAbs},   {"acos", U::kAcos},   {"asin", U::kAsin},
    {"atan", U::kAtan}, {"atanh", U::kAtanh}, {"ceil", U::kCeil},
    {"cos", U::kCos},   {"cosh", U::kCosh},   {"erf", U::kErf},
    {"exp", U::kExp},   {"floor", U::kFloor}, {"logical_not", U::kNot},
    {"relu", U::kRelu}, {"round", U::kRound}, {"sigmoid", U::kSigmoid},
    {"sign", U::kSign}, {"silu", U::kSilu},   {"sin", U::kSin},
    {"sinh", U::kSinh}, {"sqrt", U::kSqrt},   {"softplus", U::kSoftplus},
    {"tan", U::kTan},   {"tanh", U::kTanh},
};

// On a device `mod` takes the dividend's sign, although coremltools folds it as Python does.
constexpr std::pair<std::string_view, B> kBinary[] = {
    {"add", B::kAdd},
    {"equal", B::kEqual},
    {"floor_div", B::kFloorDiv},
    {"greater", B::kGreater},
    {"greater_equal", B::kGreaterEqual},
    {"less", B::kLess},
    {"less_equal", B::kLessEqual},
    {"logical_and", B::kAnd},
    {"logical_or", B::kOr},
    {"logical_xor", B::kXor},
    {"maximum", B::kMax},
    {"minimum", B::kMin},
    {"mod", B::kRem},
    {"mul", B::kMul},
    {"not_equal", B::kNotEqual},
    {"pow", B::kPow},
    {"real_div", B::kDiv},
    {"sub", B::kSub},
};

// These add an epsilon to x first. Its default has x's type, so in fp16 the smallest are zero.
Importer with_epsilon(U kind, double fallback) {
  return [=](Call& call, Builder&) {
    const Term x = call.term("x");
    const double epsilon =
        call.number("epsilon", Tensor::full(x.value.dtype(), {}, fallback).at(0));
    call.bind(epsilon == 0 ? x.apply(kind).value
                           : in_f32(x, [&](Term wide) { return (wide + epsilon).apply(kind); }));
  };
}

Importer with_alpha_and_beta(Term (*formula)(Term x, float alpha, float beta)) {
  return [=](Call& call, Builder&) {
    const float alpha = call.real("alpha"), beta = call.real("beta");
    call.bind(in_f32(call.term("x"), [&](Term x) { return formula(x, alpha, beta); }));
  };
}

Value per_channel(Call& call, Builder& b, const std::string& name, Value x) {
  const Value values = b.cast(call.input(name), x.dtype());
  require(x.rank() >= 2 && values.rank() == 1 && may_equal(values.dim(0), x.dim(1)),
          "'{}' is {}, but needs one value for each channel of {}", name, values.type(), x.type());
  return along_axis(b, values, 1, x.rank());
}

void import_gelu(Call& call, Builder&) {
  const Term x = call.term("x");
  const U kind = call.choice<U>("mode", "EXACT",
                                {{"EXACT", U::kGelu},
                                 {"TANH_APPROXIMATION", U::kGeluTanh},
                                 {"SIGMOID_APPROXIMATION", U::kSigmoid}});
  if (kind != U::kSigmoid) return call.bind(x.apply(kind));
  call.bind(in_f32(x, [](Term wide) { return wide * (wide * 1.702).apply(U::kSigmoid); }));
}

void add_activations(ImporterTable& table) {
  table.add("gelu", import_gelu);
  table.add("relu6",
            [](Call& call, Builder&) { call.bind(call.term("x").apply(U::kClamp, 0, 6)); });
  table.add("elu", [](Call& call, Builder&) {
    call.bind(call.term("x").apply(U::kElu, call.real("alpha")));
  });
  table.add("leaky_relu", [](Call& call, Builder&) {
    call.bind(call.term("x").apply(U::kLeakyRelu, call.real("alpha")));
  });
  table.add("sigmoid_hard", [](Call& call, Builder&) {
    call.bind(call.term("x").apply(U::kHardSigmoid, call.real("alpha"), call.real("beta")));
  });
  table.add("thresholded_relu", [](Call& call, Builder&) {
    const Term x = call.term("x");
    call.bind((x < call.number("alpha")).select(x.number(0), x));
  });
  table.add("clamped_relu", with_alpha_and_beta([](Term x, float alpha, float beta) {
              return x.apply(U::kLeakyRelu, alpha).apply(B::kMin, beta);
            }));
  table.add("linear_activation",
            with_alpha_and_beta([](Term x, float alpha, float beta) { return x * alpha + beta; }));
  table.add("scaled_tanh", with_alpha_and_beta([](Term x, float alpha, float beta) {
              return (x * beta).apply(U::kTanh) * alpha;
            }));
  table.add("softsign", [](Call& call, Builder&) {
    call.bind(in_f32(call.term("x"), [](Term x) { return x / (x.apply(U::kAbs) + 1); }));
  });
  table.add("prelu", [](Call& call, Builder& b) {
    const Term x = call.term("x");
    call.bind(x.apply(B::kPRelu, per_channel(call, b, "alpha", x)));
  });
  table.add("softplus_parametric", [](Call& call, Builder& b) {
    call.bind(in_f32(call.term("x"), [&](Term x) {
      const Term softplus = (x * per_channel(call, b, "beta", x)).apply(U::kSoftplus);
      return softplus * per_channel(call, b, "alpha", x);
    }));
  });
  table.add("softmax", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    call.bind(b.add(Softmax{.axis = call.axis("axis", x.rank(), -1)}, x));
  });
}

}  // namespace

void add_elementwise_importers(ImporterTable& table) {
  for (const auto& entry : kUnary) {
    table.add(entry.first, [kind = entry.second](Call& call, Builder&) {
      call.bind(call.term("x").apply(kind));
    });
  }
  for (const auto& entry : kBinary) {
    table.add(entry.first, [kind = entry.second](Call& call, Builder&) {
      call.bind(call.term("x").apply(kind, call.input("y")));
    });
  }
  table.add("inverse", with_epsilon(U::kReciprocal, 1e-4));
  table.add("log", with_epsilon(U::kLog, 1e-45));
  table.add("rsqrt", with_epsilon(U::kRsqrt, 1e-12));
  table.add("square", [](Call& call, Builder&) { call.bind(call.term("x") * call.input("x")); });
  table.add("exp2", [](Call& call, Builder&) {
    const Term x = call.term("x");
    call.bind(x.number(2).apply(B::kPow, x));
  });
  table.add("clip", [](Call& call, Builder&) {
    call.bind(call.term("x").apply(U::kClamp, call.real("alpha"), call.real("beta")));
  });
  table.add("threshold", [](Call& call, Builder&) {
    call.bind(call.term("x").apply(B::kMax, call.number("alpha")));
  });
  table.add("cast",
            [](Call& call, Builder&) { call.bind(call.term("x").cast(call.dtype("dtype"))); });
  table.add("select", [](Call& call, Builder&) {
    call.bind(call.term("cond").select(call.input("a"), call.input("b")));
  });
  add_activations(table);
}

}  // namespace pippin::coreml
