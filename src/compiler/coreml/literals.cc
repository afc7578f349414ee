#include "compiler/coreml/literals.h"

#include "base/format.h"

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

}  // namespace pippin::coreml
