// Spelt-out layers go through the whole pipeline, since several passes share the work.
#include "compiler/passes/optimize.h"
#include "compiler/passes/passes.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin::passes {
namespace {

using std::string;

bool pipeline(Graph& graph) {
  optimize(graph);
  return true;
}

void expect_becomes(const string& inputs, const string& before, const string& after) {
  test::expect_rewrite(pipeline, inputs + "\n" + before, inputs + "\n" + after);
}

// With `from` changed to `to`, the graph is not the layer `op`.
void expect_near_miss(const string& inputs, string body, const string& from, const string& to,
                      std::string_view op) {
  body.replace(body.find(from), from.size(), to);
  Graph graph = parse_graph(inputs + "\n" + body);
  optimize(graph);
  for (const Node node : graph.nodes()) EXPECT_NE(node.op().name(), op) << body;
}

const string kRows = "input x: f32[n,4]";

TEST(Activations, Gelu) {
  const string gelu = R"(a = div(x, f32[] {1.4142135})
      b = erf(a)
      c = add(b, f32[] {1})
      d = mul(x, c)
      output y = mul(d, f32[] {0.5}))";
  expect_becomes(kRows, gelu, "output y = gelu(x)");
  expect_becomes(kRows, R"(a = mul(f32[] {0.70710678}, x)
      b = erf(a)
      c = add(f32[] {1}, b)
      d = mul(x, f32[] {0.5})
      output y = mul(c, d))",
                 "output y = gelu(x)");
  expect_near_miss(kRows, gelu, "1.4142135", "1.42", "gelu");
  expect_near_miss(kRows, gelu, "div(x, f32[] {1.4142135})", "div(f32[] {1.4142135}, x)", "gelu");
  expect_near_miss(kRows, gelu, "f32[] {1}", "f32[2,1,1] {1}", "gelu");
  expect_near_miss(kRows, gelu, "b =", "output b =", "gelu");
}

TEST(Activations, GeluTanh) {
  const string tail = R"(
      d = add(x, c)
      e = mul(f32[] {0.7978846}, d)
      f = tanh(e)
      g = add(f32[1,1] {1}, f)
      h = mul(f32[] {0.5}, g)
      output y = mul(x, h))";
  const string by_power = "a = pow(x, f32[] {3})\nc = mul(a, f32[] {0.044715})" + tail;
  expect_becomes(kRows, by_power, "output y = gelu_tanh(x)");
  expect_becomes(kRows, "a = mul(f32[] {0.044715}, x)\nb = mul(x, a)\nc = mul(x, b)" + tail,
                 "output y = gelu_tanh(x)");
  expect_near_miss(kRows, by_power, "{3}", "{2}", "gelu_tanh");
}

TEST(Activations, Silu) {
  const string silu = "s = sigmoid(x)\noutput y = mul(s, x)";
  expect_becomes(kRows, silu, "output y = silu(x)");
  expect_near_miss(kRows + "\ninput z: f32[n,4]", silu, "sigmoid(x)", "sigmoid(z)", "silu");
}

TEST(Activations, HardSwishAndHardSigmoid) {
  const string relu6 = "a = add(x, f32[] {3})\nb = max(a, f32[] {0})\nc = min(f32[] {6}, b)\n";
  const string swish = relu6 + "d = mul(x, c)\noutput y = div(d, f32[] {6})";
  const string sigmoid = relu6 + "output y = div(c, f32[] {6})";
  expect_becomes(kRows, swish, "output y = hard_swish(x)");
  expect_becomes(kRows, relu6 + "d = div(c, f32[] {6})\noutput y = mul(d, x)",
                 "output y = hard_swish(x)");
  expect_becomes(kRows, sigmoid, "output y = hard_sigmoid(x, alpha=0.16666667, beta=0.5)");
  expect_near_miss(kRows, swish, "{3}", "{2}", "hard_swish");
  expect_near_miss(kRows, sigmoid, "{6}", "{5}", "hard_sigmoid");
}

TEST(Activations, Clamp) {
  expect_becomes(kRows, "output y = max(f32[] {0}, x)", "output y = relu(x)");
  const string clamp = "a = min(x, f32[] {0.5})\noutput y = max(a, f32[] {-0.25})";
  expect_becomes(kRows, clamp, "output y = clamp(x, alpha=-0.25, beta=0.5)");
  expect_near_miss(kRows, clamp, "-0.25", "0.75", "clamp");
}

TEST(Activations, AreNamedAfterTheirTellingPart) {
  Graph graph = parse_graph(kRows + "\ns = sigmoid(x) @ \"act\"\noutput y = mul(s, x) @ \"Mul_7\"");
  optimize(graph);
  EXPECT_EQ(graph.outputs()[0].value.producer().source().name, "act");
}

const string kLayerNorm =
    "output y = layer_norm(x, f32[4] {1, 2, 3, 4}, f32[4] {5, 6, 7, 8}, axis=1, epsilon=0.01)";

TEST(Norms, LayerNormAsPyTorchSpellsIt) {
  const string norm = R"(mean = reduce_mean(x, axes=[1], keep_dims=true)
      d = sub(x, mean)
      square = pow(d, f32[] {2})
      variance = reduce_mean(square, axes=[1], keep_dims=true)
      padded = add(variance, f32[] {0.01})
      deviation = sqrt(padded)
      unit = div(d, deviation)
      scaled = mul(unit, f32[4] {1, 2, 3, 4})
      output y = add(scaled, f32[4] {5, 6, 7, 8}))";
  expect_becomes(kRows, norm, kLayerNorm);
  expect_near_miss(kRows, norm, "square, axes=[1]", "square, axes=[0]", "layer_norm");
  expect_near_miss(kRows, norm, "sub(x, mean)", "sub(mean, x)", "layer_norm");
  expect_near_miss(kRows, norm, "pow(d", "pow(x", "layer_norm");
  // Without its axis, the mean lines up with columns.
  expect_near_miss("input x: f32[4,4]", norm, ", keep_dims=true", "", "layer_norm");
}

TEST(Norms, LayerNormAsFlaxSpellsIt) {
  const string norm = R"(sum = reduce_sum(x, axes=[1])
      mean = mul(sum, f32[] {0.25})
      square_mean = mul(mean, mean)
      column = reshape(mean, shape=[n,1])
      d = sub(x, column)
      square = mul(x, x)
      squares = reduce_sum(square, axes=[1])
      mean_square = mul(squares, f32[] {0.25})
      difference = sub(mean_square, square_mean)
      variance = max(f32[] {0}, difference)
      shaped = reshape(variance, shape=[n,1])
      padded = add(shaped, f32[] {0.01})
      deviation = sqrt(padded)
      inverse = reciprocal(deviation)
      factor = mul(inverse, f32[1,4] {1, 2, 3, 4})
      scaled = mul(d, factor)
      output y = add(scaled, f32[1,4] {5, 6, 7, 8}))";
  expect_becomes(kRows, norm, kLayerNorm);
  expect_near_miss(kRows, norm, "squares, f32[] {0.25}", "squares, f32[] {0.333}", "layer_norm");
}

TEST(Norms, Softmax) {
  const string softmax = R"(peak = reduce_max(x, axes=[1], keep_dims=true)
      d = sub(x, peak)
      e = exp(d)
      total = reduce_sum(e, axes=[1], keep_dims=true)
      output y = div(e, total))";
  expect_becomes(kRows, softmax, "output y = softmax(x, axis=1)");
  expect_near_miss(kRows, softmax, "x, axes=[1]", "x, axes=[0]", "softmax");
}

const string kHeads = R"(input q: f32[2,n,4]
    input k: f32[2,n,4]
    input v: f32[2,n,3]
    input mask: f32[1,n]
    input keep: bool[n,n])";

TEST(Attention, WithScaledOperandsAndANanGuard) {
  const string attention = R"(kt = transpose(k, perm=[0,2,1])
      qs = mul(q, f32[1] {0.5})
      ks = mul(kt, f32[1] {0.5})
      scores = matmul(qs, ks)
      masked = add(mask, scores)
      weights = softmax(masked, axis=2)
      bad = is_nan(weights)
      guarded = select(bad, f32[] {0}, weights)
      output y = matmul(guarded, v))";
  expect_becomes(kHeads, attention, "output y = attention(q, k, v, mask, scale=0.25)");
  expect_near_miss(kHeads, attention, "axis=2", "axis=1", "attention");
  expect_near_miss(kHeads, attention, "f32[] {0}", "f32[] {1}", "attention");
  expect_near_miss(kHeads, attention, "weights =", "output weights =", "attention");
}

TEST(Attention, WithScaledScoresAndAFill) {
  const string attention = R"(scores = matmul(q, k, transpose_b=true)
      scaled = div(scores, f32[] {2})
      masked = select(keep, scaled, f32[] {-3e38})
      weights = softmax(masked, axis=2)
      output y = matmul(weights, v))";
  expect_becomes(kHeads, attention, R"(m = select(keep, f32[] {0}, f32[] {-3e38})
      output y = attention(q, k, v, m, scale=0.5))");
  expect_near_miss(kHeads, attention, "-3e38", "-5", "attention");
}

TEST(Linear, TakesTheWeightAsItLies) {
  const string layer = R"(t = transpose(f32[2,4] {random 1}, perm=[1,0])
      p = matmul(x, t)
      output y = add(f32[1,2] {1, 2}, p))";
  expect_becomes(kRows, layer, "output y = linear(x, f32[2,4] {random 1}, f32[2] {1, 2})");

  Graph graph = parse_graph(kRows + "\noutput y = matmul(x, f32[4,2] {random 1})");
  const auto weight = [&] { return *graph.outputs()[0].value.producer().input(1).constant(); };
  const Tensor before = weight();
  optimize(graph);
  EXPECT_EQ(graph.outputs()[0].value.producer().op().name(), "linear");
  EXPECT_EQ(weight().bytes(), before.bytes());
}

TEST(MatMul, AbsorbsATransposeOfItsMatricesOnly) {
  expect_becomes(kHeads, "t = transpose(k, perm=[0,2,1])\noutput y = matmul(q, t)",
                 "output y = matmul(q, k, transpose_b=true)");
  test::expect_unchanged(simplify_matmuls, R"(input x: f32[3,3,3]
      t = transpose(x, perm=[1,2,0])
      output y = matmul(x, t))");
}

const string kSignal = "input x: f32[n,4,5]";
const string kWindow = ", strides=[1], dilations=[1], pads_before=[0], pads_after=[1])\n";

TEST(FoldAffine, BatchNormAndAScaleIntoConv) {
  expect_becomes(
      kSignal, "c = conv(x, f32[2,4,1] {1}, f32[2] {1, 2}" + kWindow + R"(
      a = mul(c, f32[2,1] {2, 4})
      b = sub(a, f32[1,2,1] {10, 20})
      output y = div(b, f32[] {2}))",
      "output y = conv(x, f32[2,4,1] {1, 1, 1, 1, 2, 2, 2, 2}, f32[2] {-4, -6}" + kWindow);
}

TEST(FoldAffine, IntoGroupedConvTranspose) {
  expect_becomes(
      kSignal,
      "c = conv_transpose(x, f32[4,2,1] {1}, f32[4] {1}, groups=2" + kWindow +
          "output y = mul(f32[4,1] {1, 2, 3, 4}, c)",
      "output y = conv_transpose(x, f32[4,2,1] {1, 2, 1, 2, 3, 4, 3, 4}, f32[4] {1, 2, 3, 4}, "
      "groups=2" +
          kWindow);
}

TEST(FoldAffine, IntoLinearEitherWayRound) {
  const string layer = "c = linear(x, f32[2,2] {1}, f32[2] {0}";
  const string scale = ")\noutput y = mul(c, f32[2] {2, 3})";
  expect_becomes("input x: f32[2]", layer + scale,
                 "output y = linear(x, f32[2,2] {2, 2, 3, 3}, f32[2] {0})");
  expect_becomes("input x: f32[2]", layer + ", transposed=true" + scale,
                 "output y = linear(x, f32[2,2] {2, 3, 2, 3}, f32[2] {0}, transposed=true)");
}

TEST(FoldAffine, KeepsWhatIsNotPerChannelOrIsShared) {
  const string conv = kSignal + "\nc = conv(x, f32[6,4,1] {random 1}, f32[6] {1}" + kWindow;
  for (const char* rest : {"output y = mul(c, f32[6] {random 2})", "output y = sub(f32[] {1}, c)",
                           "output y = mul(c, f32[] {inf})", "output y = add(c, f32[1,1,1,1] {1})",
                           "output c\noutput y = mul(c, f32[] {2})"}) {
    test::expect_unchanged(fold_affine, conv + rest);
  }
  test::expect_unchanged(fold_affine, R"(input x: f16[1]
      c = linear(x, f16[1,1] {300}, f16[1] {0})
      output y = mul(c, f16[] {300}))");
}

TEST(FoldPadding, OnlyZerosAroundThePicture) {
  const string conv = "output y = conv(p, f32[2,4,3] {random 1}, f32[2] {0}" + kWindow;
  expect_becomes(kSignal, "p = pad(x, f32[] {0}, before=[0,0,2], after=[0,0,1])\n" + conv,
                 "output y = conv(x, f32[2,4,3] {random 1}, f32[2] {0}, strides=[1], "
                 "dilations=[1], pads_before=[2], pads_after=[2])");
  for (const char* pad : {"\np = pad(x, f32[] {1}, before=[0,0,2], after=[0,0,1])\n",
                          "\np = pad(x, f32[] {0}, before=[1,0,2], after=[0,0,1])\n",
                          "\np = pad(x, f32[] {0}, before=[0,0,2], after=[0,0,1], mode=edge)\n"}) {
    test::expect_unchanged(fold_padding, kSignal + pad + conv);
  }
}

}  // namespace
}  // namespace pippin::passes
