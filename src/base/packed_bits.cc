#include "base/packed_bits.h"

#include <cstring>

namespace pippin {
namespace {

constexpr int kGroup = 8;  // This many elements fill whole bytes, and then one word.
constexpr uint64_t kEachByte = 0x0101010101010101;

// Moves eight adjacent fields of `bits` into a byte each, by halves.
uint64_t spread_to_bytes(uint64_t word, int bits) {
  const uint64_t four = (uint64_t{1} << 4 * bits) - 1;
  const uint64_t two = ((uint64_t{1} << 2 * bits) - 1) * 0x0000000100000001;
  const uint64_t one = ((uint64_t{1} << bits) - 1) * 0x0001000100010001;
  word = (word & four) | (word >> 4 * bits & four) << 32;
  word = (word & two) | (word >> 2 * bits & two) << 16;
  return (word & one) | (word >> bits & one) << 8;
}

uint8_t element_at(const std::byte* packed, int bits, int64_t index) {
  const int64_t bit = index * bits;
  const int skipped = static_cast<int>(bit % 8);
  auto pair = static_cast<unsigned>(packed[bit / 8]);
  if (skipped + bits > 8) pair |= static_cast<unsigned>(packed[bit / 8 + 1]) << 8;
  return pair >> skipped & ((1u << bits) - 1);
}

}  // namespace

void pack_elements(const uint8_t* elements, int64_t count, int bits, std::byte* packed) {
  uint32_t pending = 0;
  int pending_bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    pending |= (elements[i] & ((1u << bits) - 1)) << pending_bits;
    pending_bits += bits;
    if (pending_bits < 8) continue;
    *packed++ = static_cast<std::byte>(pending);
    pending >>= 8;
    pending_bits -= 8;
  }
  if (pending_bits > 0) *packed = static_cast<std::byte>(pending);
}

void unpack_elements(const std::byte* packed, int bits, bool is_signed, int64_t first,
                     int64_t count, uint8_t* elements) {
  // A sign bit times this sets every bit above it.
  const uint64_t extension = is_signed ? 0x100 - (1u << bits) : 0;
  const auto extended = [&](uint64_t bytes) {
    return bytes | (bytes >> (bits - 1) & kEachByte) * extension;
  };
  const int64_t end = first + count, end_byte = packed_bytes(end, bits);
  for (int64_t i = first; i < end;) {
    const int64_t byte = i / kGroup * bits;
    uint64_t word = 0;
    if (i % kGroup == 0 && i + kGroup <= end && byte + int64_t{sizeof word} <= end_byte) {
      std::memcpy(&word, packed + byte, sizeof word);
      word = extended(spread_to_bytes(word, bits));
      std::memcpy(elements + (i - first), &word, sizeof word);
      i += kGroup;
    } else {
      elements[i - first] = static_cast<uint8_t>(extended(element_at(packed, bits, i)));
      ++i;
    }
  }
}

}  // namespace pippin
