// The precision plan, as a program stores it for a delegate that builds its graph on the device.
#pragma once

namespace pippin {

// What a huge mask fill becomes in fp16. A score and two such masks still add up to a finite
// number.
inline constexpr double kHalfMaskFill = 30000;

// What a node's floats are computed in. These characters are file format.
enum class NodeType : char {
  kFp32 = 's',
  kFp16 = 'h',
  kFp16Mask = 'm',  // It builds a mask for a softmax, so huge inputs become kHalfMaskFill.
};

}  // namespace pippin
