// Core ML's weight file, weight.bin. Both the package writer and the on-device delegate write it.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"

namespace pippin {

class FileWriter;

// A recipe for one weight. It refers to a constant of the graph, so the weight is held once and
// converted only while it is written.
struct Blob {
  Tensor source;
  Ints permutation;  // Applied to `source`; empty for none.
  DType dtype = DType::kF32;
  int packed_bits = 0;  // If not 0, the elements of an i8 or u8 blob are packed to this width.
};

// Where the record of each blob will lie in the file.
std::vector<uint64_t> blob_offsets(std::span<const Blob> blobs);

void write_blobs(std::span<const Blob> blobs, FileWriter& file);

}  // namespace pippin
