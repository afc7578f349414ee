// Integers of fewer than eight bits, one after another from the lowest bit of each byte up. ONNX
// and Core ML both store them so.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pippin {

constexpr int64_t packed_bytes(int64_t count, int bits) { return (count * bits + 7) / 8; }

// Keeps the low `bits` of each element.
void pack_elements(const uint8_t* elements, int64_t count, int bits, std::byte* packed);

// Writes elements [first, first + count), a byte to each.
void unpack_elements(const std::byte* packed, int bits, bool is_signed, int64_t first,
                     int64_t count, uint8_t* elements);

}  // namespace pippin
