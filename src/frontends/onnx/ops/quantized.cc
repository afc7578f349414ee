// Quantized forms. Each becomes Dequantize, the float operator and Quantize, so weights stay
// compressed and every back end needs only its float kernels.
#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "frontends/onnx/tensors.h"
#include "ir/compose/quantization.h"
#include "ir/ops/index.h"
#include "ir/ops/norm.h"
#include "ir/ops/quantize.h"

namespace pippin::onnx {
namespace {

// A scale or zero point for the whole of x, for each index along `axis`, or already in x's rank.
Value aligned(Builder& b, Value parameter, Value x, int64_t axis) {
  if (parameter.shape().element_count() == 1) return b.reshape(parameter, {});
  if (parameter.rank() != 1) return parameter;
  return along_axis(b, parameter, normalize_axis(axis, x.rank()), x.rank());
}

Value apply(Builder& b, const Op& op, Value x, Value scale, Value zero, int64_t axis) {
  return b.add(op, x, aligned(b, scale, x, axis), aligned(b, zero, x, axis));
}

// `step` takes x, a scale and a zero point that broadcast to it.
Value apply_in_blocks(Builder& b, const auto& step, Value x, Value scale, Value zero, int axis,
                      int64_t block) {
  require(scale.rank() == x.rank(), "a blocked scale {} must have the rank of {}", scale.type(),
          x.type());
  zero = b.broadcast(zero, scale.shape());
  if (x.dim(axis) == scale.dim(axis) * block) {
    const Value blocks = b.reshape(x, x.shape().with(axis, block).inserting(axis, scale.dim(axis)));
    return b.reshape(step(blocks, unsqueeze(b, scale, {axis + 1}), unsqueeze(b, zero, {axis + 1})),
                     x.shape());
  }
  const Value owners = iota(b, x.dim(axis)) / b.dim(block);
  return step(x, b.add(Gather{axis}, scale, owners), b.add(Gather{axis}, zero, owners));
}

Value apply_as_stated(OnnxNode& n, Builder& b, const auto& step, Value x, Value scale, Value zero) {
  if (n.integer("block_size", 0) != 0) {
    return apply_in_blocks(b, step, x, scale, zero, n.axis("axis", 1, x), n.count("block_size"));
  }
  const int64_t axis = n.integer("axis", 1);
  return step(x, aligned(b, scale, x, axis), aligned(b, zero, x, axis));
}

// Whether x is a constant, or one that has only been quantized or moved about.
bool comes_from_constants(Value x, int steps = 8) {
  if (x.constant()) return true;
  const Values& inputs = x.producer().inputs();
  return steps > 0 && !inputs.empty() && x.shape().is_static() &&
         comes_from_constants(inputs[0], steps - 1);
}

Value zero_point(OnnxNode& n, Builder& b, int index, DType dtype) {
  const Value given = n.optional_input(index);
  return given ? given : b.scalar(0, dtype);
}

void import_quantize(OnnxNode& n, Builder& b) {
  n.keep_roundings();
  n.ignore("saturate");  // It concerns only the 8-bit floats.
  const DType precision = n.dtype("precision", n.input(1).dtype());
  const int64_t stated = n.integer("output_dtype", 0);
  const ElementType type =
      stated ? element_type(stated) : ElementType{DType::kU8, n.datum(2).packed_bits};
  const auto step = [&](Value x, Value scale, Value zero) {
    if (type.packed_bits == 0) return b.add(Quantize{}, x, scale, zero);
    const int levels = 1 << type.packed_bits;
    const int lowest = is_unsigned(zero.dtype()) ? 0 : -levels / 2;
    return quantize_within(b, x, scale, zero, lowest, lowest + levels - 1);
  };
  const Value codes =
      apply_as_stated(n, b, step, b.cast(n.input(0), precision), b.cast(n.input(1), precision),
                      zero_point(n, b, 2, type.dtype));
  n.bind(0, Datum{.tensor = codes, .packed_bits = type.packed_bits});
}

void import_dequantize(OnnxNode& n, Builder& b) {
  n.keep_roundings();
  const Value x = n.input(0), scale = n.input(1), zero = zero_point(n, b, 2, x.dtype());
  const auto step = [&](auto... operands) { return b.add(Dequantize{}, operands...); };
  const Value y =
      n.integer("block_size", 0) != 0 && comes_from_constants(x)
          ? dequantize_blocks(b, x, scale, zero, n.axis("axis", 1, x), n.count("block_size"))
          : apply_as_stated(n, b, step, x, scale, zero);
  n.bind(0, b.cast(y, n.dtype("output_dtype", scale.dtype())));
}

// Inputs `first` to `first` + 2 are a tensor, its scale and its zero point.
Value dequantized(OnnxNode& n, Builder& b, int first, int axis) {
  return dequantize(b, n.input(first), n.input(first + 1), n.optional_input(first + 2), axis);
}

// Inputs `first` and `first` + 1 are the result's scale and zero point.
void bind_quantized(OnnxNode& n, Builder& b, Value y, int first) {
  n.bind(0, apply(b, Quantize{}, y, b.cast(n.input(first), DType::kF32),
                  zero_point(n, b, first + 1, n.input(0).dtype()), -1));
}

void import_qlinear_conv(OnnxNode& n, Builder& b) {
  const Value x = dequantized(n, b, 0, 1), weight = dequantized(n, b, 3, 0);
  Value bias = n.optional_input(8);
  if (bias) bias = Term{b, bias}.cast(DType::kF32) * (as_scalar(b, n.input(1)) * n.input(4));
  bind_quantized(n, b, conv(b, read_conv(n, x, weight), x, weight, bias), 6);
}

// Input `index` of MatMulInteger or ConvInteger, less its zero point.
Value centred(OnnxNode& n, Builder& b, int index, int axis, DType dtype) {
  const Value x = n.input(index), zero = zero_point(n, b, index + 2, x.dtype());
  if (dtype == DType::kF32)
    return apply(b, Dequantize{}, x, b.scalar(kOperandScale, dtype), zero, axis);
  return Term{b, x}.cast(dtype) - b.cast(aligned(b, zero, x, axis), dtype);
}

// Sums in f32 are fast, but exact only up to 2^24. They serve the cast to floats that nearly always
// follows, and the exact integers are then dead code.
void import_matmul_integer(OnnxNode& n, Builder& b) {
  const auto product = [&](DType dtype) {
    return matmul(b, centred(n, b, 0, -2, dtype), centred(n, b, 1, -1, dtype));
  };
  n.bind(0,
         Datum{.tensor = product(DType::kI32), .as_float = unscaled_sums(b, product(DType::kF32))});
}

void import_conv_integer(OnnxNode& n, Builder& b) {
  const Conv op = read_conv(n, n.input(0), n.input(1));
  const auto sums = [&](DType dtype) {
    return conv(b, op, centred(n, b, 0, 1, dtype), centred(n, b, 1, 0, dtype), {});
  };
  n.bind(0, Datum{.tensor = b.cast(sums(DType::kF64), DType::kI32),
                  .as_float = unscaled_sums(b, sums(DType::kF32))});
}

struct Quantized {
  Value values, scale, zero;
};

Quantized quantize_dynamically(Builder& b, Value x) {
  const auto extreme = [&](ReduceKind kind, BinaryKind with_zero) {
    return Term{b, reduce(b, kind, x, axis_range(0, x.rank()), false)}.apply(with_zero, 0.0);
  };
  const Term low = extreme(ReduceKind::kMin, BinaryKind::kMin);
  const Term range = extreme(ReduceKind::kMax, BinaryKind::kMax) - low;
  const Value scale = (range > 0).select(range / 255, range.number(1));
  const Value zero = b.add(Quantize{}, (-low).value, scale, b.scalar(0, DType::kU8));
  return {b.add(Quantize{}, x, scale, zero), scale, zero};
}

void import_dynamic_quantize_matmul(OnnxNode& n, Builder& b) {
  const Quantized q = quantize_dynamically(b, n.input(0));
  const Value x = dequantize(b, q.values, q.scale, q.zero, -1);
  n.bind(0, add_if_present({b, matmul(b, x, dequantized(n, b, 1, -1))}, n.optional_input(4)));
}

void import_matmul_integer_to_float(OnnxNode& n, Builder& b) {
  const Value x = dequantize(b, n.input(0), n.input(2), n.optional_input(4), -1);
  const Value weight = dequantize(b, n.input(1), n.input(3), n.optional_input(5), -1);
  const Term product = Term{b, matmul(b, x, weight)}.cast(n.input(2).dtype());
  n.bind(0, add_if_present(product, n.optional_input(6)));
}

void import_qgemm(OnnxNode& n, Builder& b) {
  const Value weight = dequantized(n, b, 3, n.flag("transB") ? 0 : 1);
  Value bias = n.optional_input(6);
  if (bias)
    bias = Term{b, bias}.cast(DType::kF32) *
           (as_scalar(b, n.input(1)) * n.input(4) * n.real("alpha", 1));
  const Value y = gemm(n, b, dequantized(n, b, 0, 0), weight, bias);
  n.optional_input(7) ? bind_quantized(n, b, y, 7) : n.bind(0, y);
}

template <BinaryKind kKind>
void import_qlinear_binary(OnnxNode& n, Builder& b) {
  bind_quantized(n, b, b.add(Binary{kKind}, dequantized(n, b, 0, 0), dequantized(n, b, 3, 0)), 6);
}

void bind_qlinear_pool(OnnxNode& n, Builder& b, bool global) {
  const int channels = n.flag("channels_last") ? -1 : 1;
  const Value x = move_axis(b, dequantized(n, b, 0, 0), channels, 1);
  const Value y = global ? global_pool(b, ReduceKind::kMean, x) : average_pool(n, b, x);
  bind_quantized(n, b, move_axis(b, y, 1, channels), 3);
}

// What ONNX Runtime's quantizer and optimizer write.
void add_runtime_forms(ImporterTable& table) {
  table.add("com.microsoft.QuantizeLinear", import_quantize);
  table.add("com.microsoft.DequantizeLinear", import_dequantize);
  table.add("com.microsoft.DynamicQuantizeMatMul", import_dynamic_quantize_matmul);
  table.add("com.microsoft.MatMulIntegerToFloat", import_matmul_integer_to_float);
  table.add("com.microsoft.QGemm", import_qgemm);
  table.add("com.microsoft.QLinearAdd", import_qlinear_binary<BinaryKind::kAdd>);
  table.add("com.microsoft.QLinearMul", import_qlinear_binary<BinaryKind::kMul>);
  table.add("com.microsoft.QLinearAveragePool",
            [](OnnxNode& n, Builder& b) { bind_qlinear_pool(n, b, false); });
  table.add("com.microsoft.QLinearGlobalAveragePool",
            [](OnnxNode& n, Builder& b) { bind_qlinear_pool(n, b, true); });
  table.add("com.microsoft.QLinearSigmoid", [](OnnxNode& n, Builder& b) {
    bind_quantized(n, b, b.add(Unary{UnaryKind::kSigmoid}, dequantized(n, b, 0, 0)), 3);
  });
  table.add("com.microsoft.QLinearLeakyRelu", [](OnnxNode& n, Builder& b) {
    const Unary op{UnaryKind::kLeakyRelu, n.real("alpha", 0.01f)};
    bind_quantized(n, b, b.add(op, dequantized(n, b, 0, 0)), 3);
  });
  table.add("com.microsoft.QLinearSoftmax", [](OnnxNode& n, Builder& b) {
    const Value x = dequantized(n, b, 0, 0);
    const int axis = n.axis("axis", -1, x);
    const Value y = b.add(Softmax{.axis = axis}, n.integer("opset") < 13 ? flatten(b, x, axis) : x);
    bind_quantized(n, b, b.reshape(y, x.shape()), 3);
  });
  table.add("com.microsoft.QLinearWhere", [](OnnxNode& n, Builder& b) {
    const Value y = b.add(Select{}, n.input(0), dequantized(n, b, 1, 0), dequantized(n, b, 4, 0));
    n.bind(0, apply(b, Quantize{}, y, n.input(7), zero_point(n, b, 8, n.input(1).dtype()), 0));
  });
  table.add("com.microsoft.QLinearConcat", [](OnnxNode& n, Builder& b) {
    Values parts = {dequantized(n, b, 2, 0)};
    for (int i = 5; i < n.input_count(); i += 3) parts.push_back(dequantized(n, b, i, 0));
    bind_quantized(n, b, concatenate(b, parts, n.axis("axis", 0, parts[0])), 0);
  });
}

}  // namespace

Value dequantize(Builder& b, Value x, Value scale, Value zero, int axis) {
  return apply(b, Dequantize{}, x, b.cast(scale, DType::kF32), zero ? zero : b.scalar(0, x.dtype()),
               axis);
}

Value dequantize_blocks(Builder& b, Value x, Value scale, Value zero, int axis, int64_t block) {
  require(scale.rank() == x.rank(), "a blocked scale {} must have the rank of {}", scale.type(),
          x.type());
  Ints sizes(x.rank(), 1);
  sizes[axis] = block;
  return b.add(Dequantize{sizes}, x, scale, zero);
}

void add_quantized_importers(ImporterTable& table) {
  table.add("QuantizeLinear", import_quantize);
  table.add("DequantizeLinear", import_dequantize);
  table.add("DynamicQuantizeLinear", [](OnnxNode& n, Builder& b) {
    const Quantized q = quantize_dynamically(b, n.input(0));
    n.bind_all({{q.values}, {q.scale}, {q.zero}});
  });
  table.add("QLinearConv", import_qlinear_conv);
  table.add("QLinearMatMul", [](OnnxNode& n, Builder& b) {
    bind_quantized(n, b, matmul(b, dequantized(n, b, 0, -2), dequantized(n, b, 3, -1)), 6);
  });
  table.add("MatMulInteger", import_matmul_integer);
  table.add("ConvInteger", import_conv_integer);
  add_runtime_forms(table);
}

}  // namespace pippin::onnx
