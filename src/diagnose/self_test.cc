#include "diagnose/self_test.h"

#include <algorithm>

#include "base/require.h"
#include "compiler/compile.h"
#include "eval/compare.h"
#include "eval/interpreter.h"
#include "ir/text.h"
#include "runtime/session.h"

namespace pippin {
namespace {

// A GPU's fp32 functions are less exact than the CPU's.
constexpr double kMinPsnrInFp32 = 70;

struct Case {
  std::string_view name;
  std::string_view graph;
};

// No window or pad is square, so that a swap of axes shows.
constexpr Case kCases[] = {
    {"scalars", R"(
      input a: f32[]
      input b: f32[]
      output y = sub(a, b))"},
    {"activations", R"(
      input x: f32[3,67]
      wide = mul(x, f32[] {5})
      output relu = relu(wide)
      output sigmoid = sigmoid(wide)
      output tanh = tanh(wide)
      output silu = silu(wide)
      output gelu = gelu(wide)
      output gelu_tanh = gelu_tanh(wide)
      output hard_swish = hard_swish(wide)
      output hard_sigmoid = hard_sigmoid(wide, alpha=0.2, beta=0.5)
      output clamp = clamp(wide, alpha=-1, beta=2)
      output leaky = leaky_relu(wide, alpha=0.3)
      output elu = elu(wide, alpha=0.7)
      output softplus = softplus(wide))"},
    {"arithmetic", R"(
      input x: f32[2,3,5]
      input y: f32[3,1]
      positive = add(abs(x), f32[] {0.5})
      output quotient = div(y, positive)
      output power = pow(positive, y)
      output roots = add(sqrt(positive), rsqrt(positive))
      output logarithm = sub(log(positive), exp(neg(x)))
      output waves = mul(sin(x), cos(y))
      output range = sub(max(x, y), min(x, f32[] {0})))"},
    {"masks", R"(
      input x: f32[4,5]
      input keep: bool[4,1]
      input counts: i32[5]
      chosen = and(not(keep), greater(counts, i32[] {0}))
      output chosen
      output y = select(chosen, x, cast(counts, to=f32))
      output next = mul(counts, i32[] {-3}))"},
    {"layout", R"(
      input x: f32[2,3,4,5]
      moved = transpose(x, perm=[3,0,2,1])
      output part = slice(moved, starts=[1,0,0,1], sizes=[2,2,4,2], steps=[2,1,1,1])
      output backwards = slice(x, starts=[0,0,3,0], sizes=[2,3,2,5], steps=[1,1,-2,1])
      output joined = concat(x, neg(x), axis=2)
      output repeated = broadcast(reshape(x, shape=[6,1,20]), shape=[6,3,20]))"},
    {"pad", R"(
      input x: f32[1,2,5,6]
      output constant = pad(x, f32[] {2}, before=[0,0,1,0], after=[0,1,2,3])
      output reflected = pad(x, f32[] {0}, before=[0,0,1,2], after=[0,0,3,0], mode=reflect)
      output edged = pad(x, f32[] {0}, before=[0,0,1,2], after=[0,0,3,0], mode=edge))"},
    {"gather", R"(
      input ids: i64[2,3]
      input x: f32[3,4]
      output rows = gather(f32[9,16] {random 1}, ids)
      output last = gather(x, i64[3] {-1, 0, -3}, axis=1))"},
    {"reductions", R"(
      input x: f32[2,3,40]
      output sum = reduce_sum(x, axes=[0,2])
      output mean = reduce_mean(x, axes=[1], keep_dims=true)
      output max = reduce_max(x, axes=[2])
      output min = reduce_min(x, axes=[0,1,2])
      output softmax = softmax(x, axis=1)
      output log_softmax = log_softmax(x, axis=2))"},
    {"matmul", R"(
      input a: f32[2,1,5,24]
      input b: f32[3,7,24]
      output batched = matmul(a, b, transpose_b=true)
      output dense = linear(a, f32[200,24] {random 1}, f32[200] {random 2}))"},
    {"conv", R"(
      input x: f32[1,6,11,14]
      input line: f32[2,3,20]
      output grouped = conv(x, f32[4,3,3,2] {random 1}, f32[4] {random 2}, groups=2, strides=[2,1],
                            dilations=[1,2], pads_before=[1,0], pads_after=[2,3])
      output depthwise = conv(x, f32[6,1,3,5] {random 3}, f32[6] {random 4}, groups=6, strides=[1,2],
                              dilations=[1,1], pads_before=[1,2], pads_after=[1,2])
      output one_axis = conv(line, f32[4,3,3] {random 5}, f32[4] {random 6}, strides=[2],
                             dilations=[1], pads_before=[1], pads_after=[0]))"},
    {"conv_transpose", R"(
      input x: f32[1,4,5,6]
      output y = conv_transpose(x, f32[4,3,3,2] {random 1}, f32[6] {random 2}, groups=2,
                                strides=[2,3], dilations=[1,1], pads_before=[1,0], pads_after=[0,-1]))"},
    {"pool", R"(
      input x: f32[1,2,8,9]
      output max = max_pool(x, kernel=[3,2], strides=[2,2], dilations=[1,1], pads_before=[1,0],
                            pads_after=[1,0], ceil_mode=true)
      output inside = average_pool(x, kernel=[3,2], strides=[1,2], dilations=[1,1],
                                   pads_before=[1,0], pads_after=[1,1])
      output padded = average_pool(x, kernel=[3,2], strides=[1,2], dilations=[1,1],
                                   pads_before=[1,0], pads_after=[1,1], count_padding=true))"},
    {"resize", R"(
      input x: f32[1,2,4,5]
      output nearest = resize(x, sizes=[1,2,8,15], coordinates=asymmetric, rounding=floor)
      output linear = resize(x, sizes=[1,2,8,7], mode=linear))"},
    {"mobile_block", R"(
      input x: f32[1,8,16,16]
      wide = hard_swish(conv(x, f32[24,8,1,1] {random 1}, f32[24] {random 2}, strides=[1,1],
                             dilations=[1,1], pads_before=[0,0], pads_after=[0,0]))
      mixed = conv(wide, f32[24,1,3,3] {random 3}, f32[24] {random 4}, groups=24, strides=[2,2],
                   dilations=[1,1], pads_before=[1,1], pads_after=[1,1])
      gated = mul(mixed, sigmoid(reduce_mean(mixed, axes=[2,3], keep_dims=true)))
      output y = linear(reduce_mean(gated, axes=[2,3]), f32[10,24] {random 5}, f32[10] {random 6}))"},
    {"transformer_block", R"(
      input x: f32[1,6,32]
      input keep: bool[6]
      normal = layer_norm(x, f32[32] {random 1}, f32[32] {random 2}, axis=2)
      heads = transpose(reshape(normal, shape=[1,6,4,8]), perm=[0,2,1,3])
      mask = select(keep, f32[] {0}, f32[] {-3e38})
      masked = attention(heads, heads, heads, mask, scale=0.35)
      attended = attention(masked, heads, heads, scale=0.35, causal=true)
      merged = reshape(transpose(attended, perm=[0,2,1,3]), shape=[1,6,32])
      output y = add(x, gelu(linear(merged, f32[32,32] {random 3}, f32[32] {random 4}))))"},
};

Tensors make_inputs(const Graph& graph) {
  Tensors inputs;
  for (const auto& [name, value] : graph.inputs()) {
    const std::string text =
        format_text("output x = {} {{random {}}}", value.type(), inputs.size() + 100);
    inputs.push_back(*parse_graph(text).outputs()[0].value.constant());
  }
  return inputs;
}

}  // namespace

std::vector<std::string> self_test_cases() {
  std::vector<std::string> names;
  for (const Case& test : kCases) names.emplace_back(test.name);
  return names;
}

std::string run_self_test_case(const std::string& name,
                               const std::shared_ptr<const Delegate>& delegate) {
  const Case* test = std::find_if(std::begin(kCases), std::end(kCases),
                                  [&](const Case& c) { return c.name == name; });
  require(test != std::end(kCases), "there is no case {}\n  help: the cases are {}", quote(name),
          join(self_test_cases()));
  Model model;
  const Graph& graph =
      model.functions.emplace_back(Function{.graph = parse_graph(test->graph)}).graph;
  const Tensors inputs = make_inputs(graph);
  const Tensors expected = eval::run(graph, inputs);

  std::vector<std::string> findings;
  for (const PrecisionMode precision : {PrecisionMode::kFp32, PrecisionMode::kFp16}) {
    const CompileOptions options{.backends = {delegate->backend()},
                                 .opset = mil::Opset::kCoreML5,
                                 .precision = precision,
                                 .require_full = true};
    Session session(compile_program(model.clone(), options).program,
                    {.threads = 1, .delegates = {delegate}, .strict = true});
    const Tensors& actual = session.run(inputs);
    double worst = kExactPsnr;
    for (size_t i = 0; i < actual.size(); ++i) {
      const Comparison result =
          compare(graph.outputs()[i].name, actual[i], expected[i],
                  precision == PrecisionMode::kFp32 ? kMinPsnrInFp32 : kDefaultMinPsnr);
      require(result.ok(), "in {}, output {}: {} ({:.0f} dB)", precision, quote(result.name),
              result.problem, result.psnr_db);
      worst = std::min(worst, result.psnr_db);
    }
    findings.push_back(worst == kExactPsnr ? format_text("{} exact", precision)
                                           : format_text("{} {:.0f} dB", precision, worst));
    if (precision == PrecisionMode::kFp16) findings.push_back(session.describe_devices(0));
  }
  return join(findings, "; ");
}

}  // namespace pippin
