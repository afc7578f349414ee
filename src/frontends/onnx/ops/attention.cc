// Attention and rotary embeddings: ONNX's own, and those that ONNX Runtime's optimizer writes.
#include <cmath>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"

namespace pippin::onnx {
namespace {

// [batch, length, heads * size] as [batch, heads, length, size], and back.
Value split_heads(Builder& b, Value x, const Dim& heads) {
  require(x.rank() == 3, "it needs [batch, length, width], but got {}", x.type());
  return swap_axes(b, b.reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 1, 2);
}
Value merge_heads(Builder& b, Value x) { return flatten(b, swap_axes(b, x, 1, 2), 2); }

Value after_past(Builder& b, Value past, Value x) {
  return past ? concatenate(b, {past, x}, 2) : x;
}

// Tensors are [batch, heads, length, size]; masks broadcast to [batch, heads, queries, keys].
class Heads {
 public:
  Heads(Builder& b, Value q, Value k, Value v) : b_(b), q_(q), k_(shared(k)), v_(shared(v)) {}

  void add_bias(Value bias) {
    if (bias) bias_ = add_if_present(Term{b_, bias}.cast(q_.dtype()), bias_);
  }
  void allow_only(Term allowed) { allowed_ = allowed_ ? allowed & allowed_ : allowed; }
  Term keys() const { return iota(b_, k_.dim(2)); }
  Term queries() const { return {b_, unsqueeze(b_, iota(b_, q_.dim(2)), {1})}; }
  Term per_batch(Value list) const { return {b_, along_axis(b_, as_list(b_, list), 0, 4)}; }

  // `earlier` keys come before the first query's own: an i64 scalar, or one for each batch item.
  void make_causal(Value earlier) {
    if (uniform_value(earlier) == 0.0) {
      causal_ = true;
    } else {
      allow_only(keys() <= queries() + earlier);
    }
  }

  // With `stages`, also gives the scores: scaled, capped, masked and normalised.
  Value attend(float scale, float cap = 0, Values* stages = nullptr) {
    if (scale == 0)
      scale = 1 / std::sqrt(static_cast<float>(static_size(q_.dim(3), "the head size")));
    const Term zero{b_, b_.scalar(0, q_.dtype())};
    const auto masked = [&](Value scores) {
      return allowed_ ? Term{b_, allowed_}.select(scores, zero.number(-INFINITY)) : scores;
    };
    if (cap <= 0 && !stages) {
      Values inputs = {q_, k_, v_};
      if (bias_ || allowed_) inputs.push_back(masked(bias_ ? bias_ : zero));
      return b_.add(Attention{scale, causal_}, inputs);
    }
    if (causal_) allow_only(keys() <= queries());
    const Term scaled = Term{b_, b_.add(MatMul{true}, q_, k_)} * scale;
    const Term capped = cap > 0 ? (scaled / cap).apply(UnaryKind::kTanh) * cap : scaled;
    const Value scores = masked(add_if_present(capped, bias_));
    Value weights = b_.add(Softmax{.axis = 3}, scores);
    if (bias_ || allowed_) {  // A query that sees no key gives zeros.
      const Term best{b_, reduce(b_, ReduceKind::kMax, scores, {3}, true)};
      weights = best.apply(BinaryKind::kEqual, -INFINITY).select(zero, weights);
    }
    if (stages) *stages = {scaled, capped, scores, weights};
    return b_.add(MatMul{}, weights, v_);
  }

 private:
  // Repeats each head of keys or values for the queries that share it.
  Value shared(Value x) const {
    require(x.rank() == 4 && q_.rank() == 4, "queries {} and keys or values {} must have rank 4",
            q_.type(), x.type());
    if (x.dim(1) == q_.dim(1)) return x;
    const Shape grouped = x.shape().inserting(2, floor_div(q_.dim(1), x.dim(1)));
    return b_.reshape(b_.broadcast(unsqueeze(b_, x, {2}), grouped), x.shape().with(1, q_.dim(1)));
  }

  Builder& b_;
  Value q_, k_, v_, bias_, allowed_;
  bool causal_ = false;
};

void import_attention(OnnxNode& n, Builder& b) {
  const bool packed = n.input(0).rank() == 3;
  const auto heads_of = [&](int input, std::string_view count) {
    n.ignore(count);
    return packed ? split_heads(b, n.input(input), n.count(count)) : n.input(input, 4);
  };
  const Value past = n.optional_input(4);
  const Value q = heads_of(0, "q_num_heads"), k = after_past(b, past, heads_of(1, "kv_num_heads"));
  const Value v = after_past(b, n.optional_input(5), heads_of(2, "kv_num_heads"));
  Heads heads(b, q, k, b.cast(v, q.dtype()));

  if (Value mask = n.optional_input(3)) {
    const bool is_bool = mask.dtype() == DType::kBool;
    if (mask.rank() > 0 && n.opset() >= 24) {  // Keys beyond a short mask are hidden.
      const Shape none(mask.rank(), Dim(0));
      mask = pad(b, mask, none, none.with(mask.rank() - 1, max(k.dim(2) - mask.dim(-1), 0)),
                 PadMode::kConstant, b.scalar(is_bool ? 0 : -INFINITY, mask.dtype()));
    }
    is_bool ? heads.allow_only({b, mask}) : heads.add_bias(mask);
  }
  Value earlier = b.dim(past ? past.dim(2) : 0);
  if (const Value lengths = n.optional_input(6)) {
    heads.allow_only(heads.keys() < heads.per_batch(lengths));
    if (!past) earlier = heads.per_batch(lengths) - b.dim(q.dim(2));
  }
  if (n.flag("is_causal")) heads.make_causal(earlier);
  const auto limit_window = [&](std::string_view side, int direction) {
    const int64_t size = n.integer(side, -1);
    require(size >= -1, "{} must be -1 or more, but is {}", side, size);
    if (size == -1) return;
    heads.allow_only((heads.keys() - (heads.queries() + earlier)) * direction <= b.dim(size));
  };
  limit_window("left_window_size", -1);
  limit_window("right_window_size", 1);

  n.ignore("softmax_precision");  // Pippin's softmax works in f32 or wider.
  const int64_t stage = n.integer("qk_matmul_output_mode", 0);
  require(0 <= stage && stage < 4, "qk_matmul_output_mode {} is unknown", stage);
  Values stages;
  const Value y =
      heads.attend(n.real("scale", 0), n.real("softcap", 0), n.is_used(3) ? &stages : nullptr);
  n.bind_all({{packed ? merge_heads(b, y) : y}, {k}, {v}});
  if (n.is_used(3)) n.bind(3, stages[stage]);
}

// Turns the first 2 * cos.dim(-1) features of each head. Cos and sin are [batch, length, pairs].
Value rotate(Builder& b, Value x, Value cos, Value sin, bool interleaved) {
  require(cos.rank() == 3 && sin.rank() == 3, "its tables {} and {} do not fit", cos.type(),
          sin.type());
  const Dim& pairs = cos.dim(2);
  const Term c{b, unsqueeze(b, cos, {1})}, s{b, unsqueeze(b, sin, {1})};
  const Value first = slice_axis(b, x, 3, {0, pairs, interleaved ? 2 : 1});
  const Value second = slice_axis(b, x, 3, {interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1});
  Values parts = {c * first - s * second, s * first + c * second};
  if (interleaved) parts = {flatten(b, stack(b, parts, 4), 3)};
  if (x.dim(3) != 2 * pairs)
    parts.push_back(slice_axis(b, x, 3, {2 * pairs, x.dim(3) - 2 * pairs}));
  return concatenate(b, parts, 3);
}

void bind_rotary_embedding(OnnxNode& n, Builder& b, Value cos, Value sin, Value positions) {
  const Value given = n.input(0);
  const int64_t stated_heads = n.integer("num_heads", 0),
                rotated = n.integer("rotary_embedding_dim", 0);
  const auto table = [&](Value all) {
    const Value rows = positions ? b.add(Gather{}, all, positions) : all;
    return rotated > 0 ? slice_axis(b, rows, -1, {0, rotated / 2}) : rows;
  };
  const Dim heads = stated_heads > 0 ? stated_heads : floor_div(given.dim(-1), 2 * cos.dim(-1));
  const Value x = given.rank() == 4 ? given : split_heads(b, given, heads);
  const Value y = rotate(b, x, table(cos), table(sin), n.flag("interleaved"));
  n.bind(0, given.rank() == 4 ? y : merge_heads(b, y));
}

void import_fused_rotary_embedding(OnnxNode& n, Builder& b) {
  require(!n.flag("is_packed_batching") && n.real("scale", 1) == 1,
          "packed batches and a scale are not supported");
  Value positions = n.input(1);
  if (positions.rank() < 2) {  // Only the first is given.
    positions = unsqueeze(b, iota(b, n.input(0).dim(-2)) + as_scalar(b, positions), {0});
  }
  bind_rotary_embedding(n, b, n.input(2, 2), n.input(3, 2), positions);
}

// What the fused Attention and MultiHeadAttention share. The mask holds each sequence's length,
// perhaps followed by its start, or a flag for each key. Hidden keys get a large finite penalty.
void bind_fused_attention(OnnxNode& n, Builder& b, Value q, Value k, Value v, Value mask,
                          Value bias) {
  n.keep_roundings();
  Heads heads(b, q, k, v);
  const float penalty = n.real("mask_filter_value", -10000);
  const auto penalise_unless = [&](Term visible) {
    heads.add_bias(visible.select(b.scalar(0, q.dtype()), b.scalar(penalty, q.dtype())));
  };
  if (mask && mask.rank() == 1) {
    const Dim& batch = q.dim(0);
    const Value both = pad(b, mask, {0}, {max(2 * batch - mask.dim(0), 0)});
    const Value bounds = b.reshape(both, {2, batch});
    penalise_unless((heads.keys() < heads.per_batch(take(b, bounds, 0, 0))) &
                    (heads.keys() >= heads.per_batch(take(b, bounds, 0, 1))));
  } else if (mask) {
    require(mask.rank() == 2 || mask.rank() == 3, "a mask of type {} is not supported",
            mask.type());
    penalise_unless(Term{b, unsqueeze(b, mask, axis_range(1, 5 - mask.rank()))} > 0);
  }
  heads.add_bias(bias);
  if (n.flag("unidirectional")) heads.make_causal(b.dim(k.dim(2) - q.dim(2)));
  n.bind(0, merge_heads(b, heads.attend(n.real("scale", 0))));
}

// `projected` holds the queries, keys and values side by side.
void bind_self_attention(OnnxNode& n, Builder& b, Value projected, Value mask, Value past,
                         Value bias) {
  require(!n.flag("do_rotary") && !n.flag("past_present_share_buffer"),
          "do_rotary and past_present_share_buffer are not supported");
  Shape widths = n.integers("qkv_hidden_sizes", Ints{});
  if (widths.empty()) widths = Shape(3, floor_div(projected.dim(2), 3));
  require(widths.rank() == 3, "qkv_hidden_sizes must have 3 entries");
  Values qkv = split(b, projected, 2, widths);
  for (int i = 0; i < 3; ++i) {
    qkv[i] = split_heads(b, qkv[i], n.count("num_heads"));
    if (past && i > 0) qkv[i] = after_past(b, take(b, past, 0, i - 1), qkv[i]);
  }
  bind_fused_attention(n, b, qkv[0], qkv[1], qkv[2], mask, bias);
  if (n.is_used(1)) n.bind(1, stack(b, {qkv[1], qkv[2]}, 0));
}

void import_fused_attention(OnnxNode& n, Builder& b) {
  const Term projected =
      add_if_present({b, matmul(b, n.input(0, 3), n.input(1, 2))}, n.optional_input(2));
  bind_self_attention(n, b, projected, n.optional_input(3), n.optional_input(4),
                      n.optional_input(5));
}

void import_quantized_attention(OnnxNode& n, Builder& b) {
  const Value x = dequantize(b, n.input(0, 3), n.input(3), n.optional_input(6), -1);
  const Value weight = dequantize(b, n.input(1, 2), n.input(4), n.optional_input(7), -1);
  bind_self_attention(n, b, Term{b, matmul(b, x, weight)} + n.input(2), n.optional_input(5),
                      n.optional_input(8), {});
}

void import_multi_head_attention(OnnxNode& n, Builder& b) {
  const Value bias = n.optional_input(3);
  const Dim width = n.input(0, 3).dim(2);
  const auto heads_of = [&](int input) {
    const Value x = n.input(input);
    if (x.rank() != 3) return n.input(input, 4);  // From a cache, with the bias already added.
    const Value own = bias ? slice_axis(b, bias, 0, {width * input, x.dim(2)}) : bias;
    return split_heads(b, add_if_present({b, x}, own), n.count("num_heads"));
  };
  const Value k = after_past(b, n.optional_input(6), heads_of(1));
  const Value v = after_past(b, n.optional_input(7), heads_of(2));
  bind_fused_attention(n, b, heads_of(0), k, v, n.optional_input(4), n.optional_input(5));
  n.bind(1, k);
  n.bind(2, v);
}

// Each sequence has its own length, and its new keys go into the cache just after its old ones.
void import_group_query_attention(OnnxNode& n, Builder& b) {
  require(n.integer("smooth_softmax", 0) != 1 && !n.flag("qk_output"),
          "smooth_softmax and qk_output are not supported");
  const int64_t q_heads = n.count("num_heads"), kv_heads = n.count("kv_num_heads");
  Values qkv = n.optional_input(1) ? Values{split_heads(b, n.input(0), q_heads),
                                            split_heads(b, n.input(1), kv_heads),
                                            split_heads(b, n.input(2), kv_heads)}
                                   : split(b, split_heads(b, n.input(0), q_heads + 2 * kv_heads), 1,
                                           {q_heads, kv_heads, kv_heads});
  const Dim length = qkv[0].dim(2), total = read_size(b, n.input(6));
  const Term last{b, unsqueeze(b, as_list(b, n.input(5)), {1})};
  const Term is_prompt = Term{b, b.dim(total)} <= b.dim(length);
  const Value positions =
      is_prompt.select(last.number(0), last - b.dim(length - 1)) + iota(b, length);

  const bool interleaved = n.flag("rotary_interleaved");
  const Value cos = n.optional_input(7), sin = n.optional_input(8), given = n.optional_input(9);
  for (int i = n.flag("do_rotary") ? 0 : 2; i < 2; ++i) {
    require(cos && sin, "do_rotary needs tables of cosines and sines");
    const Value at = given ? given : positions;
    qkv[i] = rotate(b, qkv[i], b.add(Gather{}, cos, at), b.add(Gather{}, sin, at), interleaved);
  }
  const Term slots{b, unsqueeze(b, positions, {1, 3})};
  for (int i = 1; i < 3; ++i) {
    const Value past = n.optional_input(2 + i)
                           ? n.input(2 + i, 4)
                           : b.full(qkv[i].shape().with(2, 0), 0, qkv[i].dtype());
    const Value cache = pad(b, past, {0, 0, 0, 0}, {0, 0, max(total - past.dim(2), 0), 0});
    qkv[i] = b.add(ScatterElements{2}, cache, b.broadcast(slots, qkv[i].shape()), qkv[i]);
    n.bind(i, qkv[i]);
  }

  if (n.real("softcap", 0) == 0) n.keep_roundings();
  Heads heads(b, qkv[0], qkv[1], qkv[2]);
  heads.allow_only((heads.keys() <= slots) & (heads.keys() <= heads.per_batch(last)));
  if (const int64_t window = n.integer("local_window_size", -1); window >= 0) {
    heads.allow_only(heads.keys() > slots - b.dim(window));
  }
  heads.add_bias(n.optional_input(10));
  n.bind(0, merge_heads(b, heads.attend(n.real("scale", 0), n.real("softcap", 0))));
}

}  // namespace

void add_attention_importers(ImporterTable& table) {
  table.add("Attention", import_attention);
  table.add("RotaryEmbedding", [](OnnxNode& n, Builder& b) {
    bind_rotary_embedding(n, b, n.input(1), n.input(2), n.optional_input(3));
  });
  table.add("com.microsoft.Attention", import_fused_attention);
  table.add("com.microsoft.QAttention", import_quantized_attention);
  table.add("com.microsoft.MultiHeadAttention", import_multi_head_attention);
  table.add("com.microsoft.GroupQueryAttention", import_group_query_attention);
  table.add("com.microsoft.RotaryEmbedding", import_fused_rotary_embedding);
}

}  // namespace pippin::onnx
