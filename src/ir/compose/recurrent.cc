#include "ir/compose/recurrent.h"

#include "base/require.h"
#include "ir/compose/control.h"
#include "ir/compose/shapes.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"

namespace pippin {
namespace {

Values operands(const RecurrentLayer& layer) {
  Values all = {layer.x, layer.input_weight, layer.hidden_weight, layer.input_bias,
                layer.hidden_bias};
  all.insert(all.end(), layer.states.begin(), layer.states.end());
  return all;
}

// The next states. `projected` is this step's input after its weight and bias.
Values step(Builder& b, const RecurrentLayer& layer, Value projected, const Values& states) {
  const Dim width = layer.hidden_weight.dim(1);
  const auto part = [&](Value all, int axis, int gate) {
    return Term{b, slice_axis(b, all, axis, {width * gate, width})};
  };
  const auto recalled = [&](Value state, int gate) {
    const Value weight = part(layer.hidden_weight, 0, gate);
    return Term{b, b.add(Linear{}, {state, weight, part(layer.hidden_bias, 0, gate)})};
  };
  const auto sum = [&](int gate) { return part(projected, 1, gate) + recalled(states[0], gate); };

  if (layer.op.kind == RecurrentKind::kGru) {
    const Term update = layer.gate(sum(0)), reset = layer.gate(sum(1));
    const Term past =
        layer.op.reset_after ? reset * recalled(states[0], 2) : recalled(reset * states[0], 2);
    return {(1 - update) * layer.candidate(part(projected, 1, 2) + past) + update * states[0]};
  }
  if (layer.op.kind != RecurrentKind::kLstm) return {layer.candidate(sum(0))};

  const auto peeping = [&](int gate, Value cell) {
    return layer.gate(layer.peepholes ? sum(gate) + part(layer.peepholes, 0, gate) * cell
                                      : sum(gate));
  };
  const Term input = peeping(0, states[1]);
  const Term forget = layer.couple_gates ? 1 - input : peeping(2, states[1]);
  const Term exact = forget * states[1] + input * layer.candidate(sum(3));
  const std::optional<float> clip = layer.cell_clip;
  const Term cell = clip ? exact.apply(UnaryKind::kClamp, -*clip, *clip) : exact;
  return {peeping(1, cell) * layer.output(cell), cell};
}

}  // namespace

Value reorder_gates(Builder& b, Value stacked, const Ints& order) {
  if (order.size() == 1) return stacked;
  require(stacked.rank() > 0, "{} cannot be split into gates", stacked.type());
  const Shape sizes(order.size(), floor_div(stacked.dim(0), std::ssize(order)));
  return b.add(Concat{0}, permuted(split(b, stacked, 0, sizes), order));
}

Values usual_recurrence(Builder& b, const RecurrentLayer& layer) {
  return b.add_results(layer.op, operands(layer));
}

Values general_recurrence(Builder& b, const RecurrentLayer& layer) {
  Types types;
  for (const Value operand : operands(layer)) types.push_back(operand.type());
  layer.op.infer(types);  // The same shapes must fit.

  const Dim steps = layer.x.dim(0);
  const Value projected = b.add(Linear{}, layer.x, layer.input_weight, layer.input_bias);
  const auto run_step = [&](Builder& body, Value i, const Values& states) {
    const Term time = layer.op.reverse ? Term{body, body.dim(steps - 1)} - i : Term{body, i};
    Values next = step(body, layer, body.add(Gather{}, projected, time.value), states);
    next.push_back(next[0]);
    for (size_t k = 0; k < next.size(); ++k) {
      next[k] = body.reshape(next[k], states[0].shape());
      if (!layer.lengths) continue;
      const Term running = time < along_axis(body, body.cast(layer.lengths, DType::kI64), 0, 2);
      const Value idle = k < states.size() ? states[k] : body.scalar(0, layer.x.dtype());
      next[k] = running.select(next[k], idle);
    }
    next.insert(next.begin(), body.scalar(1, DType::kBool));
    return next;
  };
  Values results = build_loop(b, b.dim(steps), {}, layer.states, run_step);
  const Value all = b.reshape(results.back(), results.back().shape().with(0, steps));
  results.pop_back();
  results.insert(results.begin() + 1, layer.op.reverse ? flip(b, all, {0}) : all);
  return results;
}

}  // namespace pippin
