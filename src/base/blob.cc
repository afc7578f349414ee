#include "base/blob.h"

#include "base/blob_format.h"
#include "base/output_file.h"
#include "base/require.h"

namespace pippin {
namespace {

uint64_t data_size(const Blob& blob) {
  return packed_size(blob.source.size(), blob.dtype, blob.packed_bits);
}

template <class T>
void write_struct(const T& value, FileWriter& file) {
  file.write({reinterpret_cast<const char*>(&value), sizeof(T)});
}

// The elements in the file's order. Narrowing first halves what the transposition has to move.
Tensor arranged(const Blob& blob) {
  if (blob.permutation.empty()) return blob.source;
  return transposed(blob.source.cast(blob.dtype), blob.permutation);
}

}  // namespace

uint32_t blob_type(DType dtype, int packed_bits) {
  struct Row {
    DType dtype;
    int packed_bits;
  };
  static constexpr Row kTypesFromOne[] = {
      {DType::kF16, 0}, {DType::kF32, 0}, {DType::kU8, 0}, {DType::kI8, 0},  {DType::kBF16, 0},
      {DType::kI16, 0}, {DType::kU16, 0}, {DType::kI8, 4}, {DType::kU8, 1},  {DType::kU8, 2},
      {DType::kU8, 4},  {DType::kU8, 3},  {DType::kU8, 6}, {DType::kI32, 0}, {DType::kU32, 0},
  };
  for (uint32_t i = 0; i < std::size(kTypesFromOne); ++i) {
    const Row& row = kTypesFromOne[i];
    if (row.dtype == dtype && row.packed_bits == packed_bits) return i + 1;
  }
  return 0;
}

uint64_t packed_size(int64_t count, DType dtype, int packed_bits) {
  return packed_bits > 0 ? ceil_div(count * packed_bits, 8) : count * size_of(dtype);
}

std::string pack_bits(const Tensor& tensor, int bits) {
  const Tensor bytes = tensor.dtype() == DType::kI8 ? tensor : tensor.cast(DType::kU8);
  return std::string(bytes.packed(bits).stored_data());
}

std::vector<uint64_t> blob_offsets(std::span<const Blob> blobs) {
  std::vector<uint64_t> offsets;
  uint64_t next = sizeof(BlobFileHeader);
  for (const Blob& blob : blobs) {
    offsets.push_back(next);
    next = next_blob_offset(next, data_size(blob));
  }
  return offsets;
}

void write_blobs(std::span<const Blob> blobs, FileWriter& file) {
  write_struct(BlobFileHeader{.count = static_cast<uint32_t>(blobs.size())}, file);
  for (const Blob& blob : blobs) {
    file.pad_to(kBlobAlignment);
    BlobRecord record{.type = blob_type(blob.dtype, blob.packed_bits),
                      .size = data_size(blob),
                      .data_offset = file.position() + sizeof(BlobRecord)};
    require(record.type != 0, "a Core ML weight file cannot hold {} elements", blob.dtype);
    if (blob.packed_bits > 0) {
      record.unused_bits = record.size * 8 - blob.source.size() * blob.packed_bits;
    }
    write_struct(record, file);
    if (blob.packed_bits > 0) {
      file.write(pack_bits(arranged(blob), blob.packed_bits));
    } else {
      file.write(arranged(blob), blob.dtype);
    }
  }
}

}  // namespace pippin
