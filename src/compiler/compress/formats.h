// The forms in which Pippin can store weights and activations.
#pragma once

#include "base/enum_names.h"
#include "mil/program.h"

namespace pippin::compress {

enum class WeightFormat : uint8_t {
  kInt8,  // A scale for each output channel.
  kInt4,  // A scale for each block of 32 input channels.
  kPalette4,
  kPalette6,
  kPalette8,
};
EnumNames enum_names(WeightFormat);  // "int8"

enum class ActivationFormat : uint8_t { kInt8 };
EnumNames enum_names(ActivationFormat);  // "int8"
using pippin::to_string;

int bits_of(WeightFormat format);
bool is_palette(WeightFormat format);

// These throw, showing the oldest OS to ask for, if the opset lacks the format.
void require_format(WeightFormat format, mil::Opset opset);
void require_format(ActivationFormat format, mil::Opset opset);

}  // namespace pippin::compress
