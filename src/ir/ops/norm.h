#pragma once

#include "ir/op.h"

namespace pippin {

enum class SoftmaxKind : uint8_t { kSoftmax, kLogSoftmax };
EnumNames enum_names(SoftmaxKind);

struct Softmax {
  static constexpr std::string_view kName = "softmax";
  SoftmaxKind kind = SoftmaxKind::kSoftmax;
  int axis = 0;
  static void fields(auto& op, auto&& visit) { visit("kind", op.kind), visit("axis", op.axis); }
  TensorType infer(const TensorType& x) const;
};

// Normalises x over the axes from `axis` on. Scale and bias each have the shape of those axes, or
// are scalars, as they are for instance and group norm.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  int axis = 0;
  float epsilon = 1e-5f;
  static void fields(auto& op, auto&& visit) {
    visit("axis", op.axis), visit("epsilon", op.epsilon);
  }
  TensorType infer(const TensorType& x, const TensorType& scale, const TensorType& bias) const;
};

}  // namespace pippin
