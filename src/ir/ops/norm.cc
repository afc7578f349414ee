#include "ir/ops/norm.h"

#include "ir/ops/checks.h"

namespace pippin {

EnumNames enum_names(SoftmaxKind) {
  static constexpr std::string_view kNames[] = {"softmax", "log_softmax"};
  return kNames;
}

TensorType Softmax::infer(const TensorType& x) const {
  require_float(x);
  require_axis(axis, x);
  return x;
}

TensorType LayerNorm::infer(const TensorType& x, const TensorType& scale,
                            const TensorType& bias) const {
  require_float(x);
  require_same_dtype(x, scale);
  require_same_dtype(x, bias);
  require_axis(axis, x);
  if (scale.rank() > 0) require_shape(scale, x.shape.from(axis), "the scale");
  if (bias.rank() > 0) require_shape(bias, x.shape.from(axis), "the bias");
  return x;
}

}  // namespace pippin
