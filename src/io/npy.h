// NumPy's array files. The readers' errors do not give the path: the caller adds it.
#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/tensor.h"

namespace pippin {

bool is_npy(std::string_view bytes);

// Reads versions 1 to 3, in either element order and byte order. The usual kind of file is not
// copied. Object, structured, text and complex arrays are refused; nothing is ever unpickled.
Tensor read_npy(const Bytes& bytes);

// The arrays in the archive's order, compressed or not.
NamedTensors read_npz(const Bytes& bytes);

// These replace the file in one step. NumPy has no bf16, so that is written as f32.
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const NamedTensors& tensors);

}  // namespace pippin
