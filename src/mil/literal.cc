#include "mil/literal.h"

#include "base/require.h"

namespace pippin::mil {
namespace {

// In the order of DType.
constexpr std::string_view kDTypeNames[] = {"fp32",   "fp16",  "bf16",  "fp64",   "bool",
                                            "int8",   "uint8", "int16", "uint16", "int32",
                                            "uint32", "int64", "uint64"};

std::string size_text(int64_t size) { return size == kUnknownSize ? "?" : std::to_string(size); }

std::string element_text(const Type& type) {
  if (type.of_strings) return "string";
  std::vector<std::string> sizes;
  for (const int64_t size : type.shape) sizes.push_back(size_text(size));
  const std::string name =
      type.packed_bits > 0
          ? format_text("{}int{}", is_unsigned(type.dtype) ? "u" : "", type.packed_bits)
          : std::string(kDTypeNames[static_cast<int>(type.dtype)]);
  return format_text("{}[{}]", name, join(sizes, ","));
}

}  // namespace

std::string to_string(const Type& type) {
  switch (type.kind) {
    case Type::Kind::kTensor: return element_text(type);
    case Type::Kind::kString: return "string";
    case Type::Kind::kState: return format_text("state<{}>", element_text(type));
    case Type::Kind::kList:
      return format_text("list<{}, {}>", element_text(type), size_text(type.length));
    case Type::Kind::kDictionary: return format_text("dict<{}, fp64[]>", element_text(type));
    case Type::Kind::kOther: return "a type that Pippin does not know";
  }
  PIPPIN_UNREACHABLE();
}

std::optional<DType> find_dtype(std::string_view name) {
  for (size_t i = 0; i < std::size(kDTypeNames); ++i) {
    if (kDTypeNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Tensor value_of(const Literal& literal) {
  if (!literal.fault.empty()) throw Error(literal.fault);
  require(literal.tensor.defined(), "expected numbers, but the value is {}", literal.type);
  Tensor tensor = literal.tensor.cast(literal.type.dtype);
  if (!literal.permutation.empty()) tensor = transposed(tensor, literal.permutation);
  if (literal.type.kind == Type::Kind::kList) return tensor;
  return tensor.reshaped(literal.type.shape);
}

}  // namespace pippin::mil
