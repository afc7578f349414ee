// The recurrent layers of linear-attention models, which hand their state to the caller.
#include <cmath>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/control.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"

namespace pippin::onnx {
namespace {

void import_causal_conv(OnnxNode& n, Builder& b) {
  const Value x = n.input(0, 3), weight = n.input(1, 3), past = n.optional_input(3);
  require(weight.dim(1) == 1 && weight.dim(2) != 0,
          "the weight must be [channels, 1, kernel], but is {}", weight.type());
  Conv op{Window::unit(1), static_size(weight.dim(0), "the number of channels")};
  op.window.dilations = {n.count("dilation", 1)};
  const Dim history = (weight.dim(2) - 1) * op.window.dilations[0];
  require(!past || may_equal(past.shape(), x.shape().with(2, history)),
          "past_state must have the shape {}", x.shape().with(2, history));
  const Value samples = past ? concatenate(b, {past, x}, 2) : pad(b, x, {0, 0, history}, {0, 0, 0});
  // A convolution needs one whole window, even if there is no new sample.
  op.window.pads_after = {may_equal(x.dim(2), 0) ? 1 : 0};
  const Term y{b,
               slice_axis(b, conv(b, op, samples, weight, n.optional_input(2)), 2, {0, x.dim(2)})};
  const bool activates = n.choice("activation", {"none", "silu", "swish"}) > 0;
  n.bind(0, activates ? swish(y, 1) : y);
  n.bind(1, slice_axis(b, samples, 2, {x.dim(2), history}));
}

// Each is f32 [batch, tokens, state heads, rows, columns], or broadcasts to that.
struct Tokens {
  Value queries;  // A row for each query head that reads the state head.
  Value keys;     // One row.
  Value values;   // One row.
  Value decay;    // One column of factors, if the rule is gated.
  Value rate;     // One element, if it is a delta rule.
};

struct Step {
  Value state, output;
};

Step advance(Builder& b, const Tokens& tokens, Value position, Value state) {
  const auto current = [&](Value all) { return Term{b, b.add(Gather{1}, all, position)}; };
  const Value key = current(tokens.keys);
  if (tokens.decay) state = current(tokens.decay) * state;
  Value update = current(tokens.values);
  if (tokens.rate) update = current(tokens.rate) * (Term{b, update} - matmul(b, key, state));
  state = Term{b, swap_axes(b, key, 2, 3)} * update + state;
  return {.state = state, .output = matmul(b, current(tokens.queries), state)};
}

Tokens read_tokens(OnnxNode& n, Builder& b) {
  const int64_t q_heads = n.count("q_num_heads"), k_heads = n.count("kv_num_heads");
  const bool has_own_value_heads = n.integer("v_num_heads", 0) != 0;
  const int64_t heads = has_own_value_heads ? n.count("v_num_heads") : k_heads;
  require(has_own_value_heads ? q_heads == k_heads && heads % k_heads == 0 : q_heads % k_heads == 0,
          "{} query heads, {} key heads and {} value heads do not fit together", q_heads, k_heads,
          heads);
  const Shape leading = n.input(0, 3).shape().before(2);
  const auto by_head = [&](int input, int64_t count, int64_t rows = 1) {
    const Value x = b.cast(n.input(input, 3), DType::kF32);
    return b.reshape(x, concat(leading, {count, rows, floor_div(x.dim(2), count * rows)}));
  };
  const auto repeated = [&](Value x) {
    const Shape grouped = x.shape().inserting(3, heads / k_heads);
    return b.reshape(b.broadcast(unsqueeze(b, x, {3}), grouped), x.shape().with(2, heads));
  };
  Tokens tokens{.queries = repeated(by_head(0, k_heads, q_heads / k_heads)),
                .keys = repeated(by_head(1, k_heads)),
                .values = by_head(2, heads)};

  constexpr int kGated = 1, kDelta = 2;
  const int rule = n.choice("update_rule", {"linear", "gated", "delta", "gated_delta"}, 3);
  if (rule & kGated)
    tokens.decay = b.add(Unary{UnaryKind::kExp}, swap_axes(b, by_head(4, heads), 3, 4));
  if (rule & kDelta) tokens.rate = unsqueeze(b, b.cast(n.input(5, 3), DType::kF32), {3, 4});
  return tokens;
}

void import_linear_attention(OnnxNode& n, Builder& b) {
  n.ignore("chunk_size");  // It is a hint that changes no result.
  const Tokens tokens = read_tokens(n, b);
  const Value query = n.input(0), past = n.optional_input(3);
  const Dim& length = query.dim(1);
  const Dim& key_width = tokens.keys.dim(4);
  const Shape shape = {query.dim(0), tokens.keys.dim(2), key_width, tokens.values.dim(4)};
  const Value first =
      past ? b.reshape(b.cast(n.input(3, 4), DType::kF32), shape) : b.full(shape, 0, DType::kF32);

  // The last state, then the outputs and perhaps the states, with the tokens on their first axis.
  Values results;
  if (length == 1) {  // Decoding needs no loop, so Core ML can take it.
    const Step step = advance(b, tokens, b.dim(0), first);
    results = {step.state, unsqueeze(b, step.output, {0}), unsqueeze(b, step.state, {0})};
  } else {
    results = build_loop(b, b.dim(length), {}, {first},
                         [&](Builder& body, Value position, const Values& state) {
                           const Step step = advance(body, tokens, position, state[0]);
                           Values turn = {body.scalar(1, DType::kBool), step.state, step.output};
                           if (n.is_used(2)) turn.push_back(step.state);
                           return turn;
                         });
  }

  double scale = n.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_size(key_width, "the head size"));
  const Term output{b, flatten(b, swap_axes(b, results[1], 0, 1), 2)};
  const DType state_type = (past ? past : query).dtype();
  n.bind(0, (output * scale).cast(query.dtype()));
  n.bind(1, b.cast(results[0], state_type));
  if (n.is_used(2)) n.bind(2, b.cast(swap_axes(b, results[2], 0, 1), state_type));
}

}  // namespace

void add_linear_attention_importers(ImporterTable& table) {
  table.add("CausalConvWithState", import_causal_conv);
  table.add("LinearAttention", import_linear_attention);
}

}  // namespace pippin::onnx
