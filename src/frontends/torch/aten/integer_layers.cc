// torchao spells its int8 layers in plain operators: a weight is cast to floats, or multiplied as
// integers whose sums are. These casts keep the weight in 8 bits.
#include "eval/evaluate.h"
#include "eval/packed_codes.h"
#include "frontends/torch/aten/common.h"
#include "ir/compose/quantization.h"
#include "ir/ops/layout.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"

namespace pippin::torch {
namespace {

template <OpStruct T>
Value operand_if(Value value) {
  return value && value.producer().as<T>() ? value.producer().input(0) : Value{};
}

bool is_binary(Value value, BinaryKind kind) {
  const auto* op = value ? value.producer().as<Binary>() : nullptr;
  return op && op->kind == kind;
}

bool is_byte(Value value) {
  return value && is_integer(value.dtype()) && size_of(value.dtype()) == 1;
}

// The elements of what is a few steps from constants.
std::optional<Tensor> computed_from_constants(Value value, int steps) {
  if (const Tensor* constant = value.constant()) return *constant;
  const Node node = value.producer();
  if (steps == 0 || node.inputs().empty() || node.result_count() != 1 || !value.shape().is_static())
    return std::nullopt;
  if (!node.as<Cast>() && !node.as<Transpose>() && !node.as<Binary>() && !node.as<Reduce>())
    return std::nullopt;
  Tensors operands;
  for (const Value input : node.inputs()) {
    const std::optional<Tensor> operand = computed_from_constants(input, steps - 1);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  return eval::evaluate(node.op(), operands)[0];
}

// i8 constants, perhaps transposed, as floats that stay stored so.
Value dequantized_weight(Builder& b, Value codes, double scale, DType dtype) {
  if (!codes || codes.dtype() != DType::kI8) return {};
  if (const Tensor* constant = codes.constant()) {
    // Their range is not stated any more.
    const Tensor narrowest = eval::packed_if_possible(eval::packed_if_possible(*constant, 2), 4);
    return b.add(Dequantize{}, b.constant(narrowest), b.scalar(scale, dtype),
                 b.scalar(0, DType::kI8));
  }
  const Value stored = operand_if<Transpose>(codes);
  if (!stored || !stored.constant()) return {};
  return b.add(codes.producer().op(), dequantized_weight(b, stored, scale, dtype));
}

// The i8 operand of an integer product. A small one was widened as it was read.
Value narrow_weight(Builder& b, Value wide) {
  const Tensor* constant = wide.constant();
  if (!constant) return operand_if<Cast>(wide);
  return fits(*constant, DType::kI8) ? b.constant(constant->cast(DType::kI8)) : Value{};
}

// Some processors want unsigned rows, so PyTorch adds this to them, and subtracts from the sums
// what it contributed.
constexpr int kUnsignedOffset = 128;

Value before_offset(Value rows) {
  const Value sum = rows.dtype() == DType::kU8 ? operand_if<Cast>(rows) : Value{};
  if (!is_binary(sum, BinaryKind::kAdd) || sum.dtype() != DType::kI32) return {};
  const auto [wide, offset] = sum.producer().inputs<2>();
  const Value codes = operand_if<Cast>(wide);
  const bool is_offset = uniform_value(offset) == kUnsignedOffset && codes &&
                         codes.dtype() == DType::kI8 && codes.shape() == rows.shape();
  return is_offset ? codes : Value{};
}

bool is_share_of_offset(Value correction, Value weight) {
  constexpr int kSteps = 5;
  if (correction.rank() == 0 || correction.dim(-1) != weight.dim(1) ||
      correction.shape().element_count() != weight.dim(1)) {
    return false;
  }
  const std::optional<Tensor> given = computed_from_constants(correction, kSteps);
  const std::optional<Tensor> matrix = computed_from_constants(weight, kSteps);
  if (!given || !matrix) return false;
  Ints expected = eval::evaluate(Reduce{ReduceKind::kSum, {0}}, Tensors{*matrix})[0].to_ints();
  for (int64_t& sum : expected) sum *= kUnsignedOffset;
  return given->to_ints() == expected;
}

Value sums_as_floats(Builder& b, Value sums) {
  const bool is_corrected = is_binary(sums, BinaryKind::kSub);
  const Value product = is_corrected ? sums.producer().input(0) : sums;
  const auto* op = product.producer().as<MatMul>();
  if (!op || op->transpose_b || product.type() != sums.type() || sums.rank() != 2) return {};
  const Value wide_weight = product.producer().input(1);
  Value rows = operand_if<Cast>(product.producer().input(0));
  if (is_corrected && is_byte(rows)) rows = before_offset(rows);
  if (!is_byte(rows)) return {};
  if (is_corrected && !is_share_of_offset(sums.producer().input(1), wide_weight)) return {};
  const Value weight =
      dequantized_weight(b, narrow_weight(b, wide_weight), kOperandScale, DType::kF32);
  if (!weight) return {};
  const Value x =
      b.add(Dequantize{}, rows, b.scalar(kOperandScale, DType::kF32), b.scalar(0, rows.dtype()));
  return unscaled_sums(b, b.add(MatMul{}, x, weight));
}

}  // namespace

Value cast_keeping_codes(Builder& b, Value x, DType dtype) {
  // Zero points have one column.
  const bool may_be_weight = x.rank() > 1 && x.dim(-1) != 1;
  if (!is_float(dtype) || dtype == DType::kF64 || !may_be_weight) return b.cast(x, dtype);
  const Value kept =
      x.dtype() == DType::kI32 ? sums_as_floats(b, x) : dequantized_weight(b, x, 1, dtype);
  return b.cast(kept ? kept : x, dtype);
}

}  // namespace pippin::torch
