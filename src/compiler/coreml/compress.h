// Storing a package's weights in fewer bits. Core ML expands them when it loads or runs the model.
#pragma once

#include "base/enum_names.h"
#include "mil/program.h"

namespace pippin::coreml {

enum class WeightFormat : uint8_t {
  kInt8,      // A scale for each output channel. From iOS 16.
  kInt4,      // A scale for each block of 32 input channels. From iOS 18.
  kPalette4,  // One of 16 values: for each tensor from iOS 16, for 16 channels from iOS 18.
};
EnumNames enum_names(WeightFormat);  // "int8"
using pippin::to_string;

// Throws, showing the --min-os to give, if the opset lacks the format.
void require_weight_format(WeightFormat format, mil::Opset opset);

struct Compression {
  int weights = 0;
  int64_t bytes_before = 0;
  int64_t bytes_after = 0;
};

// Takes the large float weights of convolutions, matrix products and embeddings.
Compression compress_weights(mil::Package& package, WeightFormat format);

}  // namespace pippin::coreml
