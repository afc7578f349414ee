// LSTM, GRU and RNN. The usual forms are one Recurrent op for each direction. Peepholes, clipping,
// other activations and sequences of different lengths spell the cell out in a Loop.

#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/recurrent.h"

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

// `activations` are this direction's own. `clip` bounds what goes into all but an LSTM's last.
Values run(Builder& b, RecurrentLayer layer, std::span<const Activation> activations,
           std::optional<float> clip) {
  if (layer.op.kind == RecurrentKind::kTanh && activations[0].name == "relu") {
    layer.op.kind = RecurrentKind::kRelu;
  }
  if (!layer.lengths && !layer.peepholes && !clip && !layer.couple_gates &&
      std::ranges::equal(usual_activations(layer.op.kind), activations, {}, {},
                         &Activation::name)) {
    return usual_recurrence(b, layer);
  }
  const auto function = [](const Activation& a, std::optional<float> bound) {
    return [=](Term x) {
      return a.function(bound ? x.apply(U::kClamp, -*bound, *bound) : x, a.alpha, a.beta);
    };
  };
  layer.gate = function(activations[0], clip);
  layer.candidate = function(activations[activations.size() > 1 ? 1 : 0], clip);
  layer.output = function(activations.back(), std::nullopt);
  return general_recurrence(b, layer);
}

// The lengths, unless each is known to be the whole of x.
Value partial_lengths(Value lengths, const Dim& steps) {
  if (!lengths) return lengths;
  const Value source = lengths.producer().as<Broadcast>() ? lengths.producer().input(0) : lengths;
  const std::optional<Shape> known = known_dims(source);
  return known && *known == Shape(known->size(), steps) ? Value{} : lengths;
}

void bind_layer(OnnxNode& n, Builder& b, RecurrentKind kind, Value input_weight,
                Value hidden_weight) {
  const bool is_lstm = kind == RecurrentKind::kLstm, batch_first = n.flag("layout");
  const int way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == 2 ? 2 : 1;
  const auto time_first = [&](Value v) { return batch_first ? swap_axes(b, v, 0, 1) : v; };
  const Value x = time_first(n.input(0, 3));
  const Dim& width = hidden_weight.dim(2);
  const Dim gates = width * gate_count(kind);
  require(!n.has("hidden_size") || may_equal(n.integer("hidden_size"), width),
          "hidden_size does not match the weight {}", hidden_weight.type());
  n.ignore("output_sequence");
  const std::vector<Activation> activations = read_activations(n, kind, directions);
  const size_t activation_count = usual_activations(kind).size();

  const std::optional<float> clip = n.has("clip") ? std::optional(n.real("clip")) : std::nullopt;

  Values results[3];
  for (int i = 0; i < directions; ++i) {
    const auto own = [&](Value all, int input, const Shape& shape) {
      require(may_equal(all.shape(), shape.inserting(0, directions)),
              "for x {}, input {} must have shape {}, but is {}", x.type(), input,
              shape.inserting(0, directions), all.type());
      return b.reshape(directions == 1 ? all : take(b, all, 0, i), shape);
    };
    // This direction's part of an input, or zeros.
    const auto part = [&](int input, const Shape& shape, bool is_state = false) {
      if (!n.optional_input(input)) return b.full(shape, 0, x.dtype());
      return own(is_state ? time_first(n.input(input, 3)) : n.input(input), input, shape);
    };
    const Values biases = split(b, part(3, {2 * gates}), 0, {gates, gates});
    RecurrentLayer layer{.op = {kind, way == 1 || i == 1},
                         .x = x,
                         .input_weight = own(input_weight, 1, {gates, x.dim(2)}),
                         .hidden_weight = own(hidden_weight, 2, {gates, width}),
                         .input_bias = biases[0],
                         .hidden_bias = biases[1],
                         .states = {part(5, {x.dim(1), width}, true)},

                         .lengths = partial_lengths(n.optional_input(4), x.dim(0))};

    if (kind == RecurrentKind::kGru) layer.op.reset_after = n.flag("linear_before_reset");
    if (is_lstm) {
      layer.states.push_back(part(6, {x.dim(1), width}, true));
      layer.couple_gates = n.flag("input_forget");
      if (const Value p = part(7, {3 * width}); n.optional_input(7) && uniform_value(p) != 0.0)
        layer.peepholes = p;
    }
    const Values outputs =
        run(b, layer, std::span(activations).subspan(i * activation_count, activation_count), clip);
    for (size_t k = 0; k < outputs.size(); ++k) results[k].push_back(outputs[k]);
  }

  const Value all = stack(b, results[1], 1);
  n.bind(0, batch_first ? move_axis(b, all, 2, 0) : all);
  n.bind(1, stack(b, results[0], batch_first));
  if (is_lstm) n.bind(2, stack(b, results[2], batch_first));
}

template <RecurrentKind kKind>
void import_layer(OnnxNode& n, Builder& b) {
  bind_layer(n, b, kKind, n.input(1), n.input(2, 3));
}

// ONNX Runtime also rounds the input and each hidden state to 8 bits, only to multiply them faster.
void import_quantized_lstm(OnnxNode& n, Builder& b) {
  const auto weight = [&](int index, int scale) {
    const Value codes = n.input(index, 3);
    const auto per_column = [&](Value v) { return reshape_inferring(b, v, {codes.dim(0), 1, -1}); };
    const Value floats =
        dequantize(b, codes, per_column(n.input(scale)), per_column(n.input(scale + 1)), 0);
    return swap_axes(b, floats, 1, 2);
  };
  bind_layer(n, b, RecurrentKind::kLstm, weight(1, 8), weight(2, 10));
}

}  // namespace

void add_recurrent_importers(ImporterTable& table) {
  table.add("LSTM", import_layer<RecurrentKind::kLstm>);
  table.add("GRU", import_layer<RecurrentKind::kGru>);
  table.add("RNN", import_layer<RecurrentKind::kTanh>);
  table.add("com.microsoft.DynamicQuantizeLSTM", import_quantized_lstm);
}

}  // namespace pippin::onnx
