#include "mil/literal.h"

#include "base/blob_format.h"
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

Tensor unpack_bits(std::string_view packed, int bits, DType dtype, Ints shape, BitOrder order) {
  require(1 <= bits && bits <= 8, "elements of {} bits cannot be unpacked", bits);
  const int64_t count = element_count(shape);
  const uint64_t needed = packed_size(count, dtype, bits);
  require(packed.size() == needed, "{} elements of {} bits need {} bytes, but there are {}", count,
          bits, needed, packed.size());
  const auto byte = [&](size_t i) -> uint32_t {
    return i < packed.size() ? static_cast<uint8_t>(packed[i]) : 0;
  };
  const uint32_t sign = dtype == DType::kI8 ? 1u << (bits - 1) : 0;
  Tensor result = Tensor::empty(dtype, std::move(shape));
  std::byte* elements = result.mutable_bytes();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * bits / 8;
    const int skip = static_cast<int>(i * bits % 8);
    const uint32_t shifted = order == BitOrder::kLowestFirst
                                 ? (byte(first) | byte(first + 1) << 8) >> skip
                                 : (byte(first) << 8 | byte(first + 1)) >> (16 - skip - bits);
    elements[i] = static_cast<std::byte>(((shifted & ((1u << bits) - 1)) ^ sign) - sign);
  }
  return result;
}

}  // namespace pippin::mil
