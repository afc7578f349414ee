// One direction of an LSTM, GRU or RNN, with every option that a source format has.
#pragma once

#include <functional>
#include <optional>

#include "ir/compose/arithmetic.h"
#include "ir/ops/recurrent.h"

namespace pippin {

// Gate i of the result is gate order[i] of `stacked`, whose first axis holds them all.
Value reorder_gates(Builder& b, Value stacked, const Ints& order);

struct RecurrentLayer {
  Recurrent op;  // Its comment gives the shapes and the order of the gates.
  Value x, input_weight, hidden_weight, input_bias, hidden_bias;
  Values states;  // The hidden state, and an LSTM's cell.

  // Of the gates, the candidate and an LSTM's output; an RNN has only the candidate's.
  using Activation = std::function<Term(Term)>;
  Activation gate, candidate, output;
  Value lengths;    // Past its length, a sequence keeps its states and gives zeros.
  Value peepholes;  // Of the input, output and forget gates.
  std::optional<float> cell_clip;
  bool couple_gates = false;  // The forget gate is one minus the input gate.
};

// Both give the results of the Recurrent op. The first is that op, which has the usual activations
// and none of the options. The second spells the cell out in a Loop.
Values usual_recurrence(Builder& b, const RecurrentLayer& layer);
Values general_recurrence(Builder& b, const RecurrentLayer& layer);

}  // namespace pippin
