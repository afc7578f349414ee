// Decoding tensors, wherever their elements are kept.
#pragma once

#include <map>
#include <string>

#include "base/bytes.h"
#include "frontends/onnx/proto.h"

namespace pippin::onnx {

// Integers of 2 and 4 bits are held in 8.
struct ElementType {
  DType dtype;
  int packed_bits = 0;  // Zero for the other types.
};

// Both throw, naming the type, if Pippin lacks it. The second also lacks the packed ones.
ElementType element_type(int64_t code);
DType plain_element_type(int64_t code);

struct DecodedTensor {
  Tensor tensor;
  int packed_bits = 0;
};

class TensorReader {
 public:
  TensorReader(Bytes file, std::string model_path);

  // Borrows from the model file or the external one where it can. Errors name the tensor.
  DecodedTensor read(const EncodedTensor& encoded);

 private:
  DecodedTensor read_dense(Encoded message);
  DecodedTensor read_sparse(Encoded message);
  Bytes external_bytes(const std::vector<KeyValue>& entries, uint64_t size);
  const Bytes& external_file(std::string_view location, uint64_t needed);

  Bytes file_;
  std::string model_path_;
  std::map<std::string, Bytes, std::less<>> external_files_;
};

}  // namespace pippin::onnx
