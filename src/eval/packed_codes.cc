#include "eval/packed_codes.h"

#include <algorithm>

#include "base/mapped_pages.h"

namespace pippin::eval {

Tensor fields_of(const Tensor& bytes, int bits) {
  Ints shape = bytes.shape();
  shape.back() *= 8 / bits;
  return Tensor::packed_view(DType::kU8, shape, bits, bytes.bytes(),
                             std::make_shared<Tensor>(bytes));
}

Tensor nibbles_from_high(const Tensor& bytes) {
  const Tensor swapped = bytes.clone();
  release_mapped_pages(bytes);
  for (uint8_t& byte : swapped.mutable_data<uint8_t>()) {
    byte = static_cast<uint8_t>(byte << 4 | byte >> 4);
  }
  return fields_of(swapped, 4);
}

Tensor packed_if_possible(const Tensor& codes, int bits) {
  if (codes.packed_bits() != 0) return codes;
  // Adding this brings the lowest code that fits to zero.
  const int offset = codes.dtype() == DType::kI8 ? 1 << (bits - 1) : 0;
  const auto is_outside = [&](std::byte code) {
    return static_cast<uint8_t>(std::to_integer<int>(code) + offset) >> bits != 0;
  };
  if (std::any_of(codes.bytes(), codes.bytes() + codes.size(), is_outside)) return codes;
  Tensor packed = codes.packed(bits);
  release_mapped_pages(codes);
  return packed;
}

}  // namespace pippin::eval
