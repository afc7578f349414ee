// The layout of Core ML's weight file: a header, then a record and its data for each blob.
#pragma once

#include <cstdint>
#include <string>

#include "base/tensor.h"

namespace pippin {

inline constexpr uint64_t kBlobAlignment = 64;

struct BlobFileHeader {
  static constexpr uint32_t kVersion = 2;

  uint32_t count = 0;
  uint32_t version = kVersion;
  uint64_t reserved[7] = {};
};

struct BlobRecord {
  static constexpr uint32_t kSentinel = 0xDEADBEEF;

  uint32_t sentinel = kSentinel;
  uint32_t type = 0;
  uint64_t size = 0;
  uint64_t data_offset = 0;  // From the start of the file.
  uint64_t unused_bits = 0;  // In the last byte of packed data.
  uint64_t reserved[4] = {};
};

static_assert(sizeof(BlobFileHeader) == kBlobAlignment && sizeof(BlobRecord) == kBlobAlignment);

// Where the record after the one at `offset` lies.
constexpr uint64_t next_blob_offset(uint64_t offset, uint64_t data_size) {
  return round_up(offset + sizeof(BlobRecord) + data_size, kBlobAlignment);
}

// A record's `type`, or 0 if the file cannot hold such elements.
uint32_t blob_type(DType dtype, int packed_bits);

// The bytes that `count` elements take.
uint64_t packed_size(int64_t count, DType dtype, int packed_bits);

// The low `bits` of each element, packed from the lowest bit of each byte up.
std::string pack_bits(const Tensor& tensor, int bits);

}  // namespace pippin
