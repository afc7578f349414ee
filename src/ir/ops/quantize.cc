#include "ir/ops/quantize.h"

#include "ir/ops/checks.h"

namespace pippin {
namespace {

void require_parameters(const TensorType& scale, const TensorType& zero, const Shape& shape) {
  require_float(scale);
  require_broadcasts_to(scale, shape, "the scale");
  require_broadcasts_to(zero, shape, "the zero point");
}

Shape count_blocks(const TensorType& x, const Ints& block) {
  require(std::ssize(block) == x.rank(), "blocks of {} do not fit {}", block, x);
  Shape counts = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (block[axis] == 1) continue;
    require(block[axis] > 0 && counts[axis].is_static(), "blocks of {} do not fit {}", block, x);
    const int64_t size = counts[axis].value();
    counts[axis] = size / block[axis] + (size % block[axis] > 0);
  }
  return counts;
}

}  // namespace

TensorType Quantize::infer(const TensorType& x, const TensorType& scale,
                           const TensorType& zero) const {
  require_parameters(scale, zero, x.shape);
  require(is_integer(zero.dtype), "the zero point must be an integer, not {}", zero);
  require_same_dtype(x, scale);
  return {zero.dtype, x.shape};
}

TensorType Dequantize::infer(const TensorType& x, const TensorType& scale,
                             const TensorType& zero) const {
  require_parameters(scale, zero, block.empty() ? x.shape : count_blocks(x, block));
  require(is_integer(x.dtype), "only integers can be dequantized, not {}", x);
  if (zero.dtype != scale.dtype) require_same_dtype(x, zero);
  return {scale.dtype, x.shape};
}

TensorType Depalettize::infer(const TensorType& indices, const TensorType& palettes) const {
  require_dtype(indices, DType::kU8, "the indices");
  require_float(palettes);
  bool fits = indices.shape.is_static() && palettes.shape.is_static() &&
              palettes.rank() == indices.rank() + 2 && !contains(palettes.shape.to_ints(), 0);
  for (int axis = 0; fits && axis < indices.rank(); ++axis) {
    fits = indices.shape[axis].value() % palettes.shape[axis].value() == 0;
  }
  require(fits, "the palettes {} do not fit the indices {}", palettes, indices);
  require(0 <= vector_axis && vector_axis < indices.rank(), "{} has no axis {}", indices,
          vector_axis);
  const Dim size = indices.shape[vector_axis] * palettes.shape.back();
  return {palettes.dtype, indices.shape.with(vector_axis, size)};
}

}  // namespace pippin
