#include "ir/ops/recurrent.h"

#include "base/require.h"

namespace pippin {

EnumNames enum_names(RecurrentKind) {
  static constexpr std::string_view kNames[] = {"lstm", "gru", "rnn_tanh", "rnn_relu"};
  return kNames;
}

int gate_count(RecurrentKind kind) {
  return kind == RecurrentKind::kLstm ? 4 : kind == RecurrentKind::kGru ? 3 : 1;
}

Types Recurrent::infer(TypeSpan inputs) const {
  const bool has_cell = kind == RecurrentKind::kLstm;
  require(inputs.size() == 6 + has_cell, "{} takes {} inputs, not {}", kind, 6 + has_cell,
          inputs.size());
  const TensorType &x = inputs[0], &hidden_weight = inputs[2];
  require(is_float(x.dtype) && x.rank() == 3, "x must be floats of rank 3, but is {}", x);
  require(hidden_weight.rank() == 2, "the hidden weight must be a matrix, but is {}",
          hidden_weight);

  const Dim width = hidden_weight.shape[1], gates = width * gate_count(kind);
  const Shape state = {x.shape[1], width};
  const std::pair<std::string_view, Shape> expected[] = {{"input weight", {gates, x.shape[2]}},
                                                         {"hidden weight", {gates, width}},
                                                         {"input bias", {gates}},
                                                         {"hidden bias", {gates}},
                                                         {"hidden state", state},
                                                         {"cell state", state}};
  for (size_t i = 1; i < inputs.size(); ++i) {
    const auto& [name, shape] = expected[i - 1];
    require(inputs[i].dtype == x.dtype && may_equal(inputs[i].shape, shape),
            "for x {}, the {} must be {}{}, but is {}", x, name, x.dtype, shape, inputs[i]);
  }
  Types results = {{x.dtype, state}, {x.dtype, state.inserting(0, x.shape[0])}};
  if (has_cell) results.push_back({x.dtype, state});
  return results;
}

}  // namespace pippin
