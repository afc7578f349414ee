// LSTM, GRU and RNN. The usual forms are one Recurrent op for each direction. Peepholes, clipping,
// other activations and sequences of different lengths spell the cell out in a Loop.
#include "ir/ops/recurrent.h"

#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/control.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"

namespace pippin::onnx {
namespace {

using U = UnaryKind;

struct Activation {
  std::string_view name;
  int parameter_count = 0;
  float alpha = 0, beta = 0;
  Term (*function)(Term x, float alpha, float beta) = nullptr;
};

template <UnaryKind kKind>
Term unary(Term x, float alpha, float beta) {
  return x.apply(kKind, alpha, beta);
}

constexpr Activation kActivations[] = {
    {"relu", 0, 0, 0, unary<U::kRelu>},
    {"tanh", 0, 0, 0, unary<U::kTanh>},
    {"sigmoid", 0, 0, 0, unary<U::kSigmoid>},
    {"softplus", 0, 0, 0, unary<U::kSoftplus>},
    {"leakyrelu", 1, 0.01f, 0, unary<U::kLeakyRelu>},
    {"elu", 1, 1, 0, unary<U::kElu>},
    {"hardsigmoid", 2, 0.2f, 0.5f, unary<U::kHardSigmoid>},
    {"softsign", 0, 0, 0, [](Term x, float, float) { return x / (x.apply(U::kAbs) + 1); }},
    {"affine", 2, 1, 0, [](Term x, float a, float b) { return x * a + b; }},
    {"scaledtanh", 2, 1, 1, [](Term x, float a, float b) { return (x * b).apply(U::kTanh) * a; }},
    {"thresholdedrelu", 1, 1, 0,
     [](Term x, float a, float) { return (x > a).select(x, x.number(0)); }},
};

std::vector<std::string_view> usual_activations(RecurrentKind kind) {
  switch (kind) {
    case RecurrentKind::kLstm: return {"sigmoid", "tanh", "tanh"};
    case RecurrentKind::kGru: return {"sigmoid", "tanh"};
    case RecurrentKind::kTanh: return {"tanh"};
    case RecurrentKind::kRelu: return {"relu"};
  }
  PIPPIN_UNREACHABLE();
}

// Those of every direction. Each takes as many of the alphas and betas as it needs, in order.
std::vector<Activation> read_activations(OnnxNode& n, RecurrentKind kind, int directions) {
  std::vector<std::string_view> names = n.texts("activations");
  const std::vector<std::string_view> usual = usual_activations(kind);
  for (int i = names.empty() ? directions : 0; i > 0; --i) {
    names.insert(names.end(), usual.begin(), usual.end());
  }
  require(names.size() >= usual.size() * directions, "it needs {} activations, but lists {}",
          usual.size() * directions, names.size());
  const Floats alphas = n.reals("activation_alpha"), betas = n.reals("activation_beta");
  auto alpha = alphas.begin(), beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string_view name : names) {
    const auto* row =
        std::find_if(std::begin(kActivations), std::end(kActivations), [&](const Activation& a) {
          return std::equal(name.begin(), name.end(), a.name.begin(), a.name.end(),
                            [](char given, char lower) { return (given | 0x20) == lower; });
        });
    require(row != std::end(kActivations), "activation {} is unknown", quote(name));
    Activation& activation = activations.emplace_back(*row);
    if (row->parameter_count > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (row->parameter_count > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

// One direction of a layer.
struct Direction {
  Recurrent op;
  Value x, input_weight, hidden_weight, input_bias, hidden_bias;
  Values states;  // The hidden state, and an LSTM's cell.
  std::span<const Activation> activations;
  Value lengths, peepholes;
  std::optional<float> clip;
  bool couple_gates = false;

  bool is_usual() const {
    const std::vector<std::string_view> usual = usual_activations(op.kind);
    return !lengths && !peepholes && !clip && !couple_gates &&
           std::equal(usual.begin(), usual.end(), activations.begin(),
                      [](std::string_view name, const Activation& a) { return a.name == name; });
  }
};

// The next states. `projected` is this step's input after its weight and bias.
Values step(Builder& b, const Direction& d, Value projected, const Values& states) {
  const Dim width = d.hidden_weight.dim(1);
  const auto gate = [&](Value all, int axis, int index) {
    return Term{b, slice_axis(b, all, axis, {width * index, width})};
  };
  const auto recalled = [&](Value state, int index) {
    return Term{b, b.add(Linear{},
                         {state, gate(d.hidden_weight, 0, index), gate(d.hidden_bias, 0, index)})};
  };
  const auto sum = [&](int index) {
    return gate(projected, 1, index) + recalled(states[0], index);
  };
  const auto activate = [&](int index, Term x, bool clipped = true) {
    const Activation& a = d.activations[index];
    return a.function(d.clip && clipped ? x.apply(U::kClamp, -*d.clip, *d.clip) : x, a.alpha,
                      a.beta);
  };

  if (d.op.kind == RecurrentKind::kGru) {
    const Term update = activate(0, sum(0)), reset = activate(0, sum(1));
    const Term past =
        d.op.reset_after ? reset * recalled(states[0], 2) : recalled(reset * states[0], 2);
    return {(1 - update) * activate(1, gate(projected, 1, 2) + past) + update * states[0]};
  }
  if (d.op.kind != RecurrentKind::kLstm) return {activate(0, sum(0))};
  const auto peeping = [&](int index, Value cell) {
    return activate(0, d.peepholes ? sum(index) + gate(d.peepholes, 0, index) * cell : sum(index));
  };
  const Term input = peeping(0, states[1]);
  const Term forget = d.couple_gates ? 1 - input : peeping(2, states[1]);
  const Term cell = forget * states[1] + input * activate(1, sum(3));
  return {peeping(1, cell) * activate(2, cell, false), cell};
}

// Gives the same results as the Recurrent op. Past its length, a sequence keeps its states and
// gives zeros.
Values spell_out(Builder& b, const Direction& d) {
  const Dim steps = d.x.dim(0);
  const Value projected = b.add(Linear{}, d.x, d.input_weight, d.input_bias);
  Values results =
      build_loop(b, b.dim(steps), {}, d.states, [&](Builder& body, Value i, const Values& states) {
        const Term time = d.op.reverse ? Term{body, body.dim(steps - 1)} - i : Term{body, i};
        Values next = step(body, d, body.add(Gather{}, projected, time.value), states);
        next.push_back(next[0]);
        for (size_t k = 0; k < next.size(); ++k) {
          next[k] = body.reshape(next[k], states[0].shape());
          if (!d.lengths) continue;
          const Term running = time < unsqueeze(body, as_list(body, d.lengths), {1});
          next[k] =
              running.select(next[k], k < states.size() ? states[k] : body.scalar(0, d.x.dtype()));
        }
        next.insert(next.begin(), body.scalar(1, DType::kBool));
        return next;
      });
  const Value all = b.reshape(results.back(), results.back().shape().with(0, steps));
  results.pop_back();
  results.insert(results.begin() + 1, d.op.reverse ? flip(b, all, {0}) : all);
  return results;
}

Values run(Builder& b, Direction d) {
  if (d.op.kind == RecurrentKind::kTanh && d.activations[0].name == "relu") {
    d.op.kind = RecurrentKind::kRelu;
  }
  if (!d.is_usual()) return spell_out(b, d);
  Values inputs = {d.x, d.input_weight, d.hidden_weight, d.input_bias, d.hidden_bias};
  inputs.insert(inputs.end(), d.states.begin(), d.states.end());
  return b.add_results(d.op, inputs);
}

// The lengths, unless each is known to be the whole of x.
Value partial_lengths(Value lengths, const Dim& steps) {
  if (!lengths) return lengths;
  const Value source = lengths.producer().as<Broadcast>() ? lengths.producer().input(0) : lengths;
  const std::optional<Shape> known = known_dims(source);
  return known && *known == Shape(known->size(), steps) ? Value{} : lengths;
}

void bind_layer(OnnxNode& n, Builder& b, RecurrentKind kind) {
  const bool is_lstm = kind == RecurrentKind::kLstm, batch_first = n.flag("layout");
  const int way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == 2 ? 2 : 1;
  const auto time_first = [&](Value v) { return batch_first ? swap_axes(b, v, 0, 1) : v; };
  const Value x = time_first(n.input(0, 3));
  const Dim width = n.input(2, 3).dim(2), gates = width * gate_count(kind);
  require(!n.has("hidden_size") || may_equal(n.integer("hidden_size"), width),
          "hidden_size does not match the weight {}", n.input(2).type());
  n.ignore("output_sequence");
  const std::vector<Activation> activations = read_activations(n, kind, directions);
  const size_t activation_count = usual_activations(kind).size();

  Values results[3];
  for (int i = 0; i < directions; ++i) {
    // This direction's part of an input, or zeros.
    const auto part = [&](int input, const Shape& shape, bool is_state = false) {
      if (!n.optional_input(input)) return b.full(shape, 0, x.dtype());
      const Value all = is_state ? time_first(n.input(input, 3)) : n.input(input);
      require(may_equal(all.shape(), shape.inserting(0, directions)),
              "for x {}, input {} must have shape {}, but is {}", x.type(), input,
              shape.inserting(0, directions), all.type());
      return b.reshape(directions == 1 ? all : take(b, all, 0, i), shape);
    };
    const Values biases = split(b, part(3, {2 * gates}), 0, {gates, gates});
    Direction d{
        .op = {kind, way == 1 || i == 1},
        .x = x,
        .input_weight = part(1, {gates, x.dim(2)}),
        .hidden_weight = part(2, {gates, width}),
        .input_bias = biases[0],
        .hidden_bias = biases[1],
        .states = {part(5, {x.dim(1), width}, true)},
        .activations = std::span(activations).subspan(i * activation_count, activation_count),
        .lengths = partial_lengths(n.optional_input(4), x.dim(0))};
    if (n.has("clip")) d.clip = n.real("clip");
    if (kind == RecurrentKind::kGru) d.op.reset_after = n.flag("linear_before_reset");
    if (is_lstm) {
      d.states.push_back(part(6, {x.dim(1), width}, true));
      d.couple_gates = n.flag("input_forget");
      if (const Value p = part(7, {3 * width}); n.optional_input(7) && uniform_value(p) != 0.0)
        d.peepholes = p;
    }
    const Values outputs = run(b, d);
    for (size_t k = 0; k < outputs.size(); ++k) results[k].push_back(outputs[k]);
  }

  const Value all = stack(b, results[1], 1);
  n.bind(0, batch_first ? move_axis(b, all, 2, 0) : all);
  n.bind(1, stack(b, results[0], batch_first));
  if (is_lstm) n.bind(2, stack(b, results[2], batch_first));
}

}  // namespace

void add_recurrent_importers(ImporterTable& table) {
  table.add("LSTM", [](OnnxNode& n, Builder& b) { bind_layer(n, b, RecurrentKind::kLstm); });
  table.add("GRU", [](OnnxNode& n, Builder& b) { bind_layer(n, b, RecurrentKind::kGru); });
  table.add("RNN", [](OnnxNode& n, Builder& b) { bind_layer(n, b, RecurrentKind::kTanh); });
}

}  // namespace pippin::onnx
