#include "ir/ops/norm.h"

#include <algorithm>

#include "compiler/coreml/ops/table.h"

namespace pippin::coreml {
namespace {

Lowered lower_softmax(const Softmax& op, const Site& site) {
  const Var x = site.input(0);
  return op.kind == SoftmaxKind::kSoftmax ? softmax(x, op.axis) : log_softmax(x, op.axis);
}

Lowered lower_layer_norm(const LayerNorm& op, const Site& site) {
  constexpr float kSmallestHalf = 0x1p-24f;
  const Var x = site.input(0), scale = site.input(1), bias = site.input(2);
  const Shape tail = x.shape.from(op.axis);
  const bool fits = x.rank() <= kMaxMilRank && !tail.empty();
  const Var view =
      fits ? x : reshape(x, {x.shape.before(op.axis).element_count(), tail.element_count()});
  const int axis = fits ? op.axis : 1;

  // An epsilon that rounded to zero would divide a constant row by zero.
  const bool vanishes = x.dtype == DType::kF16 && op.epsilon > 0 && op.epsilon < kSmallestHalf;
  Arguments arguments = {{"x", view}, {"epsilon", like(x, vanishes ? kSmallestHalf : op.epsilon)}};
  const auto fitted = [&](const Var& parameter) {
    return reshape(parameter.fill() ? parameter : broadcast(parameter, tail),
                   view.shape.from(axis));
  };
  const auto is_weight = [&](const Var& parameter) {
    return parameter.is_constant() && (parameter.fill() || parameter.shape == tail) &&
           fitted(parameter).is_constant();
  };
  const bool fuses = (scale.rank() > 0 || bias.rank() > 0) && is_weight(scale) && is_weight(bias);
  if (fuses) {
    arguments.push_back(Argument::constant("gamma", fitted(scale)));
    arguments.push_back(Argument::constant("beta", fitted(bias)));
  }
  const bool is_instance_norm = !fuses && view.rank() == 4 && axis == 2;
  if (!is_instance_norm) arguments.emplace_back("axes", axis_range(axis, view.rank()));
  const Var y = site.mil.op(is_instance_norm ? "instance_norm" : "layer_norm", arguments,
                            TensorType{x.dtype, view.shape});
  return fuses ? y : reshape(y, x.shape) * scale + bias;
}

}  // namespace

void add_norm_lowerings(LoweringTable& table) {
  table.add(lower_softmax);
  table.add(lower_layer_norm);
}

}  // namespace pippin::coreml
