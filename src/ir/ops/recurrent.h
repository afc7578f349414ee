#pragma once

#include "ir/op.h"

namespace pippin {

enum class RecurrentKind : uint8_t { kLstm, kGru, kTanh, kRelu };
EnumNames enum_names(RecurrentKind);  // "lstm", "rnn_tanh"

int gate_count(RecurrentKind kind);

// One direction of a recurrent layer, with the usual activations. Gates are in ONNX's order: input,
// output, forget and cell for an LSTM; update, reset and candidate for a GRU.
//
// Inputs: x [steps, batch, I], input weight [gates * H, I], hidden weight [gates * H, H], input
// bias and hidden bias [gates * H], the first hidden state [batch, H] and, for an LSTM, the first
// cell. Results: the last hidden state, all hidden states [steps, batch, H] and an LSTM's last
// cell.
struct Recurrent {
  static constexpr std::string_view kName = "recurrent";
  RecurrentKind kind = RecurrentKind::kLstm;
  bool reverse = false;
  bool reset_after = false;  // A GRU resets after the hidden weight and bias, as PyTorch's does.
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("reverse", op.reverse), visit("reset_after", op.reset_after);
  }
  Types infer(TypeSpan inputs) const;
};

}  // namespace pippin
