// RNN, GRU and LSTM. Where MIL's documentation and Apple's own tests of its runtime differ, this
// follows the tests: a GRU resets before its hidden weights, and an LSTM clips its cell state.
#include "ir/ops/recurrent.h"

#include "frontends/coreml/call.h"
#include "ir/compose/control.h"
#include "ir/compose/shapes.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"

namespace pippin::coreml {
namespace {

using Activation = std::optional<UnaryKind>;  // None for "linear".

// One direction of a layer. Gates are in MIL's order: input, forget, output and cell for an LSTM;
// reset, candidate and update for a GRU.
struct Cell {
  RecurrentKind kind;  // kTanh for every RNN.
  Value input_weight, hidden_weight, bias, peephole;
  Activation gate = UnaryKind::kSigmoid, candidate = UnaryKind::kTanh, output = UnaryKind::kTanh;
  std::optional<float> clip;
};

struct Pass {
  Value sequence;  // In the order of x.
  Values state;    // The hidden state, then an LSTM's cell.
};

Activation read_activation(Call& call, const std::string& name, const char* fallback) {
  return call.choice<Activation>(name, fallback,
                                 {{"sigmoid", UnaryKind::kSigmoid},
                                  {"tanh", UnaryKind::kTanh},
                                  {"scaled_tanh", UnaryKind::kTanh},
                                  {"relu", UnaryKind::kRelu},
                                  {"hard_sigmoid", UnaryKind::kHardSigmoid},
                                  {"sigmoid_hard", UnaryKind::kHardSigmoid},
                                  {"linear", std::nullopt}});
}

Term activate(Activation activation, Term x) {
  if (activation == UnaryKind::kHardSigmoid) return x.apply(*activation, 0.2f, 0.5f);
  return activation ? x.apply(*activation) : x;
}

Cell read_cell(Call& call, Builder& b, RecurrentKind kind, const std::string& suffix) {
  const auto parameter = [&](const std::string& name) {
    return call.has(name + suffix) ? b.cast(call.input(name + suffix), DType::kF32) : Value{};
  };
  Cell cell{kind, parameter("weight_ih"), parameter("weight_hh"), parameter("bias")};
  require(cell.input_weight && cell.hidden_weight && cell.hidden_weight.rank() == 2,
          "it needs the matrices 'weight_ih{0}' and 'weight_hh{0}'", suffix);
  if (!cell.bias) cell.bias = b.full({cell.hidden_weight.dim(0)}, 0, DType::kF32);
  if (kind != RecurrentKind::kTanh) {
    cell.gate = read_activation(call, "recurrent_activation", "sigmoid");
  }
  const bool is_lstm = kind == RecurrentKind::kLstm;
  cell.candidate = read_activation(call, is_lstm ? "cell_activation" : "activation", "tanh");
  if (!is_lstm) return cell;
  cell.output = read_activation(call, "activation", "tanh");
  cell.peephole = parameter("peephole");
  if (call.has("clip")) cell.clip = call.real("clip");
  return cell;
}

Values split_gates(Builder& b, Value x, int axis, int count) {
  require(x.rank() > 0, "{} cannot be split into gates", x.type());
  return split(b, x, axis, Shape(count, floor_div(x.dim(axis), count)));
}

// The next state, given this step's input after its weights and bias.
Values step(Builder& b, const Cell& cell, Value projected, const Values& state) {
  const Term hidden{b, state[0]};
  const int count = gate_count(cell.kind);
  const Values inputs = split_gates(b, projected, 1, count);
  const Values weights = split_gates(b, cell.hidden_weight, 0, count);
  const auto sum = [&](int gate, Value previous) {
    return Term{b, b.add(MatMul{.transpose_b = true}, previous, weights[gate])} + inputs[gate];
  };
  if (cell.kind == RecurrentKind::kTanh) return {activate(cell.candidate, sum(0, hidden))};
  if (cell.kind == RecurrentKind::kGru) {
    const Term reset = activate(cell.gate, sum(0, hidden)),
               update = activate(cell.gate, sum(2, hidden));
    return {(1 - update) * activate(cell.candidate, sum(1, reset * hidden)) + update * hidden};
  }
  const auto gate = [&](int index, Value memory) {
    if (!cell.peephole) return activate(cell.gate, sum(index, hidden));
    const Term peephole{b, split_gates(b, cell.peephole, 0, 3)[index]};
    return activate(cell.gate, sum(index, hidden) + peephole * memory);
  };
  const Term exact =
      gate(1, state[1]) * state[1] + gate(0, state[1]) * activate(cell.candidate, sum(3, hidden));
  const Term memory = cell.clip ? exact.apply(UnaryKind::kClamp, -*cell.clip, *cell.clip) : exact;
  return {gate(2, memory) * activate(cell.output, memory), memory};
}

// For the cells that the IR's own op cannot express.
Pass run_as_loop(Builder& b, const Cell& cell, Value x, const Values& initial) {
  const Value projected = b.add(Linear{}, x, cell.input_weight, cell.bias);
  Values results = build_loop(
      b, b.dim(x.dim(0)), {}, initial, [&](Builder& body, Value time, const Values& state) {
        Values next = step(body, cell, body.add(Gather{}, projected, time), state);
        next.push_back(next[0]);
        next.insert(next.begin(), body.scalar(1, DType::kBool));
        return next;
      });
  const Value sequence = results.back();
  results.pop_back();
  return {sequence, results};
}

Pass run(Builder& b, const Cell& cell, Value x, const Values& initial) {
  const bool relu_rnn = cell.kind == RecurrentKind::kTanh && cell.candidate == UnaryKind::kRelu;
  const bool usual = cell.gate == UnaryKind::kSigmoid && cell.output == UnaryKind::kTanh &&
                     (cell.candidate == UnaryKind::kTanh || relu_rnn) && !cell.clip &&
                     !cell.peephole;
  if (!usual) return run_as_loop(b, cell, x, initial);

  const Ints order = cell.kind == RecurrentKind::kLstm  ? Ints{0, 2, 1, 3}
                     : cell.kind == RecurrentKind::kGru ? Ints{2, 0, 1}
                                                        : Ints{0};
  const auto reordered = [&](Value gates) {
    return b.add(Concat{}, permuted(split_gates(b, gates, 0, gate_count(cell.kind)), order));
  };
  Values inputs = {x, reordered(cell.input_weight), reordered(cell.hidden_weight),
                   reordered(cell.bias), b.full(cell.bias.shape(), 0, DType::kF32)};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  Values results = b.add_results(Recurrent{relu_rnn ? RecurrentKind::kRelu : cell.kind}, inputs);
  const Value sequence = results[1];
  results.erase(results.begin() + 1);
  return {sequence, results};
}

// The two directions lie side by side in every state, and their sequences are both in x's order.
Pass run_both_ways(Call& call, Builder& b, const Cell& cell, Value x, const Values& initial) {
  Values first, second;
  for (const Value state : initial) {
    const Values halves = split_gates(b, state, 1, 2);
    first.push_back(halves[0]);
    second.push_back(halves[1]);
  }
  Pass both = run(b, cell, x, first);
  const Pass back = run(b, read_cell(call, b, cell.kind, "_back"), flip(b, x, {0}), second);
  both.sequence = b.add(Concat{2}, both.sequence, flip(b, back.sequence, {0}));
  for (size_t i = 0; i < initial.size(); ++i) {
    both.state[i] = b.add(Concat{1}, both.state[i], back.state[i]);
  }
  return both;
}

Importer recurrent(RecurrentKind kind) {
  return [=](Call& call, Builder& b) {
    const Value given = call.input("x"), x = b.cast(given, DType::kF32);
    Values initial = {call.input("initial_h")};
    if (kind == RecurrentKind::kLstm) initial.push_back(call.input("initial_c"));
    for (Value& state : initial) {
      require(x.rank() == 3 && state.rank() == 2,
              "it needs x [steps,batch,features] and states [batch,size], not {} and {}",
              given.type(), state.type());
      state = b.cast(state, DType::kF32);
    }
    enum Direction { kForward, kReverse, kBoth };
    const auto direction = call.choice<Direction>(
        "direction", "forward",
        {{"forward", kForward}, {"reverse", kReverse}, {"bidirectional", kBoth}});
    require(direction != kBoth || kind == RecurrentKind::kLstm, "only an LSTM runs both ways");

    // A layer that only runs in reverse gives its sequence in the order in which it ran.
    const Cell cell = read_cell(call, b, kind, "");
    const Pass pass = direction == kBoth
                          ? run_both_ways(call, b, cell, x, initial)
                          : run(b, cell, direction == kReverse ? flip(b, x, {0}) : x, initial);
    const Value outputs =
        call.flag("output_sequence") ? pass.sequence : unsqueeze(b, pass.state[0], {0});
    call.bind(b.cast(outputs, given.dtype()));
    for (const Value state : pass.state) call.bind(b.cast(state, given.dtype()));
  };
}

}  // namespace

void add_recurrent_importers(ImporterTable& table) {
  table.add("gru", recurrent(RecurrentKind::kGru));
  table.add("lstm", recurrent(RecurrentKind::kLstm));
  table.add("rnn", recurrent(RecurrentKind::kTanh));
}

}  // namespace pippin::coreml
