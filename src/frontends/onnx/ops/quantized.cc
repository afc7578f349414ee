// Quantized forms. Each becomes Dequantize, the float operator and Quantize, so weights stay
// compressed and every back end needs only its float kernels.
#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "frontends/onnx/tensors.h"
#include "ir/ops/index.h"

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

Value apply_in_blocks(Builder& b, const Op& op, Value x, Value scale, Value zero, int axis,
                      int64_t block) {
  require(scale.rank() == x.rank(), "a blocked scale {} must have the rank of {}", scale.type(),
          x.type());
  zero = b.broadcast(zero, scale.shape());
  if (x.dim(axis) == scale.dim(axis) * block) {
    const Value blocks = b.reshape(x, x.shape().with(axis, block).inserting(axis, scale.dim(axis)));
    return b.reshape(
        b.add(op, blocks, unsqueeze(b, scale, {axis + 1}), unsqueeze(b, zero, {axis + 1})),
        x.shape());
  }
  const Value owners = iota(b, x.dim(axis)) / b.dim(block);
  return b.add(op, x, b.add(Gather{axis}, scale, owners), b.add(Gather{axis}, zero, owners));
}

Value apply_as_stated(OnnxNode& n, Builder& b, const Op& op, Value x, Value scale, Value zero) {
  if (n.integer("block_size", 0) == 0) return apply(b, op, x, scale, zero, n.integer("axis", 1));
  return apply_in_blocks(b, op, x, scale, zero, n.axis("axis", 1, x), n.count("block_size"));
}

Value zero_point(OnnxNode& n, Builder& b, int index, DType dtype) {
  const Value given = n.optional_input(index);
  return given ? given : b.scalar(0, dtype);
}

void import_quantize(OnnxNode& n, Builder& b) {
  n.ignore("saturate");  // It concerns only the 8-bit floats.
  const DType precision = n.dtype("precision", n.input(1).dtype());
  const int64_t stated = n.integer("output_dtype", 0);
  const ElementType type =
      stated ? element_type(stated) : ElementType{DType::kU8, n.datum(2).packed_bits};
  const Term q{b, apply_as_stated(n, b, Quantize{}, b.cast(n.input(0), precision),
                                  b.cast(n.input(1), precision), zero_point(n, b, 2, type.dtype))};
  if (type.packed_bits == 0) return n.bind(0, q);
  const int levels = 1 << type.packed_bits;
  const int lowest = is_unsigned(q.value.dtype()) ? 0 : -levels / 2;
  n.bind(0, Datum{.tensor = clamp(q, q.number(lowest), q.number(lowest + levels - 1)),
                  .packed_bits = type.packed_bits});
}

void import_dequantize(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), scale = n.input(1);
  const Value y = apply_as_stated(n, b, Dequantize{}, x, scale, zero_point(n, b, 2, x.dtype()));
  n.bind(0, b.cast(y, n.dtype("output_dtype", scale.dtype())));
}

void import_dynamic_quantize(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const auto extreme = [&](ReduceKind kind, BinaryKind with_zero) {
    return Term{b, reduce(b, kind, x, axis_range(0, x.rank()), false)}.apply(with_zero, 0.0);
  };
  const Term low = extreme(ReduceKind::kMin, BinaryKind::kMin);
  const Term range = extreme(ReduceKind::kMax, BinaryKind::kMax) - low;
  const Value scale = (range > 0).select(range / 255, range.number(1));
  const Value zero = b.add(Quantize{}, (-low).value, scale, b.scalar(0, DType::kU8));
  n.bind_all({{b.add(Quantize{}, x, scale, zero)}, {scale}, {zero}});
}

// Inputs `first` to `first` + 2 are a tensor, its scale and its zero point.
Value dequantized(OnnxNode& n, Builder& b, int first, int axis) {
  const Value x = n.input(first);
  return apply(b, Dequantize{}, x, b.cast(n.input(first + 1), DType::kF32),
               zero_point(n, b, first + 2, x.dtype()), axis);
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
  if (dtype == DType::kF32) return apply(b, Dequantize{}, x, b.scalar(1, dtype), zero, axis);
  return Term{b, x}.cast(dtype) - b.cast(aligned(b, zero, x, axis), dtype);
}

// Sums in f32 are fast, but exact only up to 2^24. They serve the cast to floats that nearly always
// follows, and the exact integers are then dead code.
void import_matmul_integer(OnnxNode& n, Builder& b) {
  const auto product = [&](DType dtype) {
    return matmul(b, centred(n, b, 0, -2, dtype), centred(n, b, 1, -1, dtype));
  };
  n.bind(0, Datum{.tensor = product(DType::kI32), .as_float = product(DType::kF32)});
}

void import_conv_integer(OnnxNode& n, Builder& b) {
  const Conv op = read_conv(n, n.input(0), n.input(1));
  const auto sums = [&](DType dtype) {
    return conv(b, op, centred(n, b, 0, 1, dtype), centred(n, b, 1, 0, dtype), {});
  };
  n.bind(0, Datum{.tensor = b.cast(sums(DType::kF64), DType::kI32), .as_float = sums(DType::kF32)});
}

}  // namespace

void add_quantized_importers(ImporterTable& table) {
  table.add("QuantizeLinear", import_quantize);
  table.add("DequantizeLinear", import_dequantize);
  table.add("DynamicQuantizeLinear", import_dynamic_quantize);
  table.add("QLinearConv", import_qlinear_conv);
  table.add("QLinearMatMul", [](OnnxNode& n, Builder& b) {
    bind_quantized(n, b, matmul(b, dequantized(n, b, 0, -2), dequantized(n, b, 3, -1)), 6);
  });
  table.add("MatMulInteger", import_matmul_integer);
  table.add("ConvInteger", import_conv_integer);
}

}  // namespace pippin::onnx
