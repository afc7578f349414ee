// The fused operators that ONNX Runtime's optimizers write, taken apart again.
#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

using U = UnaryKind;

constexpr float kEpsilon = 1e-12f;

template <UnaryKind kKind>
void import_biased(OnnxNode& n, Builder& b) {
  n.bind(0, add_if_present({b, n.input(0)}, n.optional_input(1)).apply(kKind));
}

Value skip_sum(OnnxNode& n, Builder& b, int bias) {
  const Value sum = add_if_present(Term{b, n.input(0)} + n.input(1), n.optional_input(bias));
  require(sum.rank() > 0, "it cannot normalise a scalar");
  n.bind(3, sum);
  return sum;
}

// `parameter` gives inputs 2 to 6 as floats: three tables, and the scale and bias of the norm.
void bind_embed_layer_norm(OnnxNode& n, Builder& b, const auto& parameter, Value positions) {
  const Value ids = n.input(0, 2), segments = n.optional_input(1);
  const auto embed = [&](int table, Value indices) {
    n.input(table, 2);
    return Term{b, b.add(Gather{}, parameter(table), indices)};
  };
  Value sum = embed(2, ids) + embed(3, positions ? positions : iota(b, ids.dim(1)));
  if (segments) sum = embed(4, segments) + sum;
  n.ignore("mask_index_type");  // It only says whether output 1 is wanted.
  const Value mask = n.optional_input(7);
  const Value lengths =
      mask ? reduce(b, ReduceKind::kSum,
                    Term{b, mask}.apply(BinaryKind::kEqual, 1.0).cast(DType::kI32), {1}, false)
           : b.full({ids.dim(0)}, 0, DType::kI32);
  n.bind_all({{layer_norm(b, sum, 2, parameter(5), parameter(6), n.real("epsilon", kEpsilon))},
              {lengths},
              {sum}});
}

void import_embed_layer_norm(OnnxNode& n, Builder& b) {
  bind_embed_layer_norm(n, b, [&](int index) { return n.input(index); }, n.optional_input(8));
}

void import_quantized_embed_layer_norm(OnnxNode& n, Builder& b) {
  constexpr int kToScale = 6, kToZeroPoint = 11;
  const auto parameter = [&](int index) {
    return dequantize(b, n.input(index), n.input(index + kToScale), n.input(index + kToZeroPoint),
                      0);
  };
  bind_embed_layer_norm(n, b, parameter, {});
}

void import_fused_matmul(OnnxNode& n, Builder& b) {
  const auto operand = [&](int index, std::string_view batch_flag, std::string_view flag) {
    const Value x = n.flag(batch_flag) ? move_axis(b, n.input(index), 0, -2) : n.input(index);
    return n.flag(flag) && x.rank() > 1 ? swap_axes(b, x, -1, -2) : x;
  };
  const Term product{
      b, matmul(b, operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"))};
  const float alpha = n.real("alpha", 1);
  n.bind(0, alpha == 1 ? product : product * alpha);
}

Value activate(OnnxNode& n, Term x, Floats parameters) {
  constexpr UnaryKind kKinds[] = {U::kRelu,      U::kSigmoid, U::kTanh,
                                  U::kLeakyRelu, U::kClamp,   U::kHardSigmoid};
  const int kind =
      n.choice("activation", {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid"}, -1);
  parameters.resize(2);
  return kind < 0 ? x : x.apply(kKinds[kind], parameters[0], parameters[1]);
}

void import_fused_conv(OnnxNode& n, Builder& b) {
  n.keep_roundings();
  const Value x = n.input(0), weight = n.input(1);
  const Term y{b, conv(b, read_conv(n, x, weight), x, weight, n.optional_input(2))};
  n.bind(0, activate(n, add_if_present(y, n.optional_input(3)), n.reals("activation_params")));
}

void import_fused_gemm(OnnxNode& n, Builder& b) {
  if (n.real("alpha", 1) == 1) n.keep_roundings();
  const Term y{b, gemm(n, b, n.input(0), n.input(1), n.optional_input(2))};
  n.bind(0, activate(n, y, {n.real("activation_alpha", 0), n.real("activation_beta", 0)}));
}

}  // namespace

void add_fused_importers(ImporterTable& table) {
  table.add("com.microsoft.Gelu", import_biased<U::kGelu>);
  table.add("com.microsoft.BiasGelu", import_biased<U::kGelu>);
  table.add("com.microsoft.FastGelu", import_biased<U::kGeluTanh>);
  table.add("com.microsoft.QuickGelu", [](OnnxNode& n, Builder& b) {
    n.bind(0, swish({b, n.input(0)}, n.real("alpha", 1.702f)));
  });
  table.add("com.microsoft.SkipLayerNormalization", [](OnnxNode& n, Builder& b) {
    const Value sum = skip_sum(n, b, 4);
    n.bind(0, layer_norm(b, sum, sum.rank() - 1, n.input(2), n.optional_input(3),
                         n.real("epsilon", kEpsilon)));
  });
  table.add("com.microsoft.SkipSimplifiedLayerNormalization", [](OnnxNode& n, Builder& b) {
    const Value sum = skip_sum(n, b, 3);
    n.bind(0, rms_norm(b, sum, sum.rank() - 1, n.input(2), n.real("epsilon", kEpsilon)));
  });
  table.add("com.microsoft.EmbedLayerNormalization", import_embed_layer_norm);
  table.add("com.microsoft.QEmbedLayerNormalization", import_quantized_embed_layer_norm);
  table.add("com.microsoft.FusedMatMul", import_fused_matmul);
  table.add("com.microsoft.FusedConv", import_fused_conv);
  table.add("com.microsoft.FusedGemm", import_fused_gemm);
}

}  // namespace pippin::onnx
