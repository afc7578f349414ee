#include "compiler/coreml/weight.h"

#include <algorithm>

#include "base/format.h"
#include "compiler/coreml/literals.h"

namespace pippin::coreml {
namespace {

Ints palette_groups(const Tensor& palettes) {
  return {palettes.shape().begin(), palettes.shape().end() - 2};
}

Ints with_entries(Ints groups, const Tensor& palettes) {
  groups.insert(groups.end(), palettes.shape().end() - 2, palettes.shape().end());
  return groups;
}

// How many blocks each axis has once a tensor is reshaped, if the blocks stay boxes. That is known
// when there is just one, or when only axes of size 1 come and go.
std::optional<Ints> reshaped_counts(const Ints& counts, const Ints& from, const Ints& to) {
  Ints result(to.size(), 1);
  if (element_count(counts) == 1) return result;
  size_t source = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (from[source] == 1) ++source;
    if (from[source] != to[axis]) return std::nullopt;
    result[axis] = counts[source++];
  }
  return result;
}

mil::Literal code_literal(const Tensor& codes, const Ints& permutation) {
  mil::Literal literal = make_literal(codes, codes.dtype(), permutation);
  literal.type.packed_bits = codes.packed_bits();
  return literal;
}

mil::Literal axis_literal(int64_t axis) {
  return make_literal(Tensor::of<int64_t>({}, {axis}), DType::kI32);
}

int64_t permuted_axis(const Weight& weight, int axis) {
  return weight.permutation.empty() ? axis : inverse_permutation(weight.permutation)[axis];
}

mil::Operation make_blockwise_scaling(const Weight& weight, DType dtype) {
  const Ints& permutation = weight.permutation;
  mil::Operation operation{.type = "constexpr_blockwise_shift_scale"};
  if (!weight.palettes.defined()) {
    operation.inputs["data"] = {{.literal = code_literal(weight.data, permutation)}};
  }
  operation.inputs["scale"] = {{.literal = make_literal(weight.scale, dtype, permutation)}};
  if (weight.zero.defined()) {
    operation.inputs["offset"] = {{.literal = is_float(weight.zero.dtype())
                                                  ? make_literal(weight.zero, dtype, permutation)
                                                  : code_literal(weight.zero, permutation)}};
  }
  return operation;
}

mil::Operation make_channel_scaling(const Weight& weight, DType dtype) {
  const int axis = channel_axis(weight.scale.shape()).value();
  const Ints list = axis < 0 ? Ints{} : Ints{weight.scale.size()};
  const Tensor zero = weight.zero.defined() ? weight.zero.reshaped(list)
                                            : Tensor::full(weight.data.dtype(), list, 0);
  mil::Operation operation{.type = "constexpr_affine_dequantize"};
  operation.attributes["quantized_data"] = code_literal(weight.data, weight.permutation);
  operation.attributes["scale"] = make_literal(weight.scale.reshaped(list), dtype);
  operation.attributes["zero_point"] =
      make_literal(zero, is_float(zero.dtype()) ? DType::kF32 : zero.dtype());
  operation.attributes["axis"] = axis_literal(axis < 0 ? 0 : permuted_axis(weight, axis));
  return operation;
}

mil::Operation make_grouped_lookup(const Weight& weight, DType dtype) {
  Ints permutation = weight.permutation;
  const int rank = weight.data.rank();
  if (!permutation.empty()) permutation.insert(permutation.end(), {rank, rank + 1});
  mil::Operation operation{.type = "constexpr_lut_to_dense"};
  operation.inputs["indices"] = {{.literal = code_literal(weight.data, weight.permutation)}};
  operation.inputs["lut"] = {{.literal = make_literal(weight.palettes, dtype, permutation)}};
  if (weight.palettes.shape().back() > 1) {
    operation.inputs["vector_axis"] = {
        {.literal = axis_literal(permuted_axis(weight, weight.vector_axis))}};
  }
  return operation;
}

// Before iOS 18 the indices are a string of bytes, which no recipe can transpose.
mil::Operation make_single_lookup(const Weight& weight, DType dtype) {
  const Tensor indices =
      weight.permutation.empty() ? weight.data : transposed(weight.data, weight.permutation);
  const Tensor bytes = as_unsigned(indices, {std::ssize(indices.stored_data())}, 8);
  mil::Operation operation{.type = "constexpr_lut_to_dense"};
  operation.attributes["indices"] = make_literal(bytes, DType::kU8);
  operation.attributes["lut"] =
      make_literal(weight.palettes.reshaped({weight.palettes.size()}), dtype);
  operation.attributes["shape"] =
      make_literal(Tensor::of({indices.rank()}, indices.shape()).cast(DType::kU32), DType::kU32);
  return operation;
}

}  // namespace

Ints Weight::stored_shape() const {
  Ints sizes = data.shape();
  if (palettes.defined()) sizes[vector_axis] *= palettes.shape().back();
  return sizes;
}

Ints Weight::shape() const {
  return permutation.empty() ? stored_shape() : permuted(stored_shape(), permutation);
}

std::optional<Weight> Weight::reshaped(const Ints& shape) const {
  if (!permutation.empty() || (palettes.defined() && palettes.shape().back() > 1)) {
    return std::nullopt;
  }
  Weight result{.data = data.reshaped(shape)};
  if (palettes.defined()) {
    const auto groups = reshaped_counts(palette_groups(palettes), data.shape(), shape);
    if (!groups) return std::nullopt;
    result.palettes = palettes.reshaped(with_entries(*groups, palettes));
  }
  if (scale.defined()) {
    const auto counts = reshaped_counts(scale.shape(), data.shape(), shape);
    if (!counts) return std::nullopt;
    result.scale = scale.reshaped(*counts);
    if (zero.defined()) result.zero = zero.reshaped(*counts);
  }
  return result;
}

std::string identity_of(const Weight& weight) {
  std::string key = format_text("{}{}", weight.permutation, weight.vector_axis);
  for (const Tensor* part : {&weight.data, &weight.palettes, &weight.scale, &weight.zero}) {
    key += "|";
    if (part->defined()) key += identity_of(make_literal(*part, part->dtype()));
  }
  return key;
}

std::optional<int> channel_axis(const Ints& shape) {
  int found = -1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (found >= 0) return std::nullopt;
    found = axis;
  }
  return found;
}

mil::Opset oldest_opset(const Weight& weight) {
  bool is_simple = false;
  if (weight.palettes.defined()) {
    is_simple = !weight.scale.defined() && weight.data.packed_bits() != 3 &&
                weight.palettes.size() == weight.palettes.shape().end()[-2];
  } else if (const std::optional<int> axis = channel_axis(weight.scale.shape())) {
    is_simple = weight.data.packed_bits() == 0 &&
                (*axis < 0 || weight.scale.size() == weight.data.shape()[*axis]);
  }
  return is_simple ? mil::Opset::kCoreML6 : mil::Opset::kCoreML8;
}

std::vector<mil::Operation> make_expansion(const Weight& weight, DType dtype, mil::Opset opset) {
  PIPPIN_CHECK(weight.is_compressed() && opset >= oldest_opset(weight));
  if (opset < mil::Opset::kCoreML8) {
    return {(weight.palettes.defined() ? make_single_lookup : make_channel_scaling)(weight, dtype)};
  }
  std::vector<mil::Operation> operations;
  if (weight.palettes.defined()) operations.push_back(make_grouped_lookup(weight, dtype));
  if (weight.scale.defined()) operations.push_back(make_blockwise_scaling(weight, dtype));
  return operations;
}

Tensor as_unsigned(const Tensor& codes, const Ints& shape, int bits) {
  return Tensor::packed_view(DType::kU8, shape, bits, codes.stored_bytes(),
                             std::make_shared<const Tensor>(codes));
}

}  // namespace pippin::coreml
