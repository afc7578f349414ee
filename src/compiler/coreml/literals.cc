#include "compiler/coreml/literals.h"

#include <algorithm>

#include "base/format.h"
#include "compiler/coreml/weight.h"

namespace pippin::coreml {

mil::Literal make_literal(Tensor tensor, DType dtype, Ints permutation) {
  Ints shape = permutation.empty() ? tensor.shape() : permuted(tensor.shape(), permutation);
  return {.type = {.dtype = dtype, .shape = std::move(shape)},
          .tensor = std::move(tensor),
          .permutation = std::move(permutation)};
}

std::string identity_of(const mil::Literal& literal) {
  // Smaller constants are told apart by their contents, and larger ones by their address.
  constexpr int64_t kLargestComparedConstant = 16;
  if (literal.type.kind == mil::Type::Kind::kString) return "'" + literal.strings[0];
  const Tensor& tensor = literal.tensor;
  std::string key =
      format_text("{}{}{}{}/{}/{}", literal.type.dtype, literal.type.shape, literal.permutation,
                  tensor.stored_dtype(), tensor.packed_bits(), literal.type.packed_bits);
  if (tensor.size() > kLargestComparedConstant) {
    return key + format_text("@{}", static_cast<const void*>(tensor.stored_bytes()));
  }
  return key.append(tensor.stored_data());
}

mil::Operation make_dequantization(mil::Opset opset, const mil::Literal& data,
                                   const mil::Literal& scale, const mil::Literal& zero) {
  mil::Operation operation;
  if (opset >= mil::Opset::kCoreML8) {
    operation.type = "constexpr_blockwise_shift_scale";
    operation.inputs["data"] = {{.literal = data}};
    operation.inputs["scale"] = {{.literal = scale}};
    operation.inputs["offset"] = {{.literal = zero}};
    return operation;
  }
  const int axis = channel_axis(scale.type.shape).value();
  const auto as_list = [&](const mil::Literal& literal) {
    const Tensor& tensor = literal.tensor;
    return make_literal(tensor.reshaped(axis < 0 ? Ints{} : Ints{tensor.size()}),
                        literal.type.dtype);
  };
  operation.type = "constexpr_affine_dequantize";
  operation.attributes["quantized_data"] = data;
  operation.attributes["scale"] = as_list(scale);
  operation.attributes["zero_point"] = as_list(zero);
  operation.attributes["axis"] =
      make_literal(Tensor::full(DType::kI32, {}, std::max(axis, 0)), DType::kI32);
  return operation;
}

}  // namespace pippin::coreml
