#include <cfloat>
#include <cmath>

#include "base/thread_pool.h"
#include "eval/interpreter.h"
#include "ir/builder.h"
#include "ir/ops/matmul.h"
#include "ir/text.h"
#include "runtime/allocations.h"
#include "runtime/cpu/compare.h"
#include "runtime/cpu/weight_cache.h"

namespace pippin::test {
namespace {

cpu::Executor executor_for(const Graph& graph) { return {graph, std::make_shared<ThreadPool>(2)}; }

void expect_reference_results(cpu::Executor& executor, const Graph& graph, const Tensors& inputs) {
  const Tensors actual = run_on(executor, inputs), expected = eval::run(graph, inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(agree(actual[i], expected[i])) << i;
}

std::string network(std::string_view type) {
  return format_text(R"(input x: {0}[1,16,20,20]
      input ids: i64[4]
      a = conv(x, {0}[16,16,3,3] {{random 1}}, {0}[16] {{random 2}}, strides=[1,1], {1})
      b = silu(a)
      c = conv(b, {0}[16,1,3,3] {{random 3}}, {0}[16] {{random 4}}, groups=16, strides=[1,1], {1})
      d = average_pool(c, kernel=[3,3], strides=[2,2], {1})
      mean = reduce_mean(d, axes=[2,3], keep_dims=true)
      e = sub(d, mean)
      f = layer_norm(e, {0}[] {{1}}, {0}[] {{0}}, axis=3)
      g = attention(f, f, f, scale=0.25)
      h = gather(g, ids, axis=1)
      i = linear(h, {0}[7,10] {{random 5}}, {0}[7] {{random 6}})
      output y = softmax(i, axis=3))",
                     type, "dilations=[1,1], pads_before=[1,1], pads_after=[1,1]");
}

TEST(CpuExecutor, ARepeatedRunAllocatesNothing) {
  for (const char* type : {"f32", "f16"}) {
    const Graph graph = parse_graph(network(type));
    cpu::Executor executor = executor_for(graph);
    const Tensors first = random_inputs(graph, 1), second = random_inputs(graph, 2);
    Tensors outputs;
    Bindings bindings;
    EXPECT_GT(bytes_allocated_by([&] { executor.run(first, outputs, bindings); }), 0);
    EXPECT_EQ(bytes_allocated_by([&] { executor.run(second, outputs, bindings); }), 0);
  }
}

TEST(CpuExecutor, LeavesAloneAnOutputThatIsStillHeld) {
  const Graph graph = parse_graph("input x: f32[2]\n output y = neg(x)");
  cpu::Executor executor = executor_for(graph);
  Tensors outputs = run_on(executor, {tensor("f32[2] {1, 2}")});
  const Tensors held = outputs;
  Bindings bindings;
  executor.run(held, outputs, bindings);
  EXPECT_TRUE(identical(held[0], tensor("f32[2] {-1, -2}")));
  EXPECT_TRUE(identical(outputs[0], tensor("f32[2] {1, 2}")));
}

TEST(CpuExecutor, HalfGraphsRunOnTheFastKernels) { expect_fast(network("f16"), 5e-3); }

TEST(CpuExecutor, RoundsEveryHalfResult) {
  // Without the rounding in between, the results would be 2048 and 1.
  const Graph graph = parse_graph(R"(input x: f16[1,2]
                                     big = matmul(x, f16[2,1] {300, 0})
                                     output y = div(big, f16[] {300})
                                     sum = reduce_sum(x, axes=[1])
                                     output z = sub(sum, f16[] {2048}))");
  cpu::Executor executor = executor_for(graph);
  const Tensors outputs = run_on(executor, {tensor("f16[1,2] {2048, 1}")});
  EXPECT_EQ(outputs[0].at(0), INFINITY);
  EXPECT_EQ(outputs[1].at(0), 0);
}

TEST(CpuExecutor, PlansShareWeightsAndAreBounded) {
  const Graph graph = parse_graph(R"(input x: f32[n,512]
                                     w = dequantize(i8[512,512] {random 1}, f32[] {0.5}, i8[] {1})
                                     output y = matmul(x, w))");
  constexpr int64_t kWeightBytes = 512 * 512 * 4;
  const auto weights = cpu::make_weight_cache();
  const auto pool = std::make_shared<ThreadPool>(1);
  cpu::Executor executor(graph, pool, weights), twin(graph, pool, weights);
  Tensors outputs;
  const auto cost = [&](cpu::Executor& on, int64_t rows) {
    const Tensors inputs = {random_tensor(DType::kF32, {rows, 512})};
    outputs = {Tensor::empty(DType::kF32, {rows, 512})};
    Bindings bindings = {{"n", rows}};
    return bytes_allocated_by([&] { on.run(inputs, outputs, bindings); });
  };
  EXPECT_GE(cost(executor, 1), kWeightBytes);
  EXPECT_LT(cost(executor, 2), kWeightBytes / 8);
  EXPECT_LT(cost(twin, 3), kWeightBytes / 8);
  EXPECT_EQ(cost(executor, 1), 0);
  for (int rows = 3; rows < 30; ++rows) cost(executor, rows);
  EXPECT_GT(cost(executor, 1), 0);
  expect_reference_results(executor, graph, {random_tensor(DType::kF32, {5, 512})});
}

TEST(CpuExecutor, ALargeWeightThatTheGraphComputesIsBuiltOnceForAllSizes) {
  const Graph graph = parse_graph(R"(input x: f32[n,1100]
                                     angles = mul(f32[1100,1] {random 1}, f32[1,1000] {random 2})
                                     basis = add(cos(angles), angles)
                                     output y = matmul(x, basis))");
  cpu::Executor executor = executor_for(graph);
  expect_reference_results(executor, graph, {random_tensor(DType::kF32, {2, 1100})});
  const Tensors other_size = {random_tensor(DType::kF32, {3, 1100})};
  Tensors outputs;
  Bindings bindings;
  std::vector<cpu::StepProfile> steps;
  EXPECT_LT(bytes_allocated_by([&] { executor.run(other_size, outputs, bindings, &steps); }),
            1100 * 1000);
  ASSERT_EQ(steps.size(), 1);
  EXPECT_EQ(steps[0].kernel, "gemm");
}

TEST(CpuExecutor, ALargeMaskIsNotKeptAsAWeight) {
  EXPECT_EQ(steps_of(R"(input x: f32[1100,1000]
                        mask = sub(f32[1100,1] {random 1}, f32[1,1000] {random 2})
                        output y = mul(x, mask))"),
            "sub + mul");
}

TEST(CpuExecutor, MemoryGrowsInStepWithTheSizesThatDataDecides) {
  const auto cost = [](int count) {
    std::string text = "input x: f32[4]\n positive = greater(x, f32[] {0})\n";
    for (int i = 0; i < count; ++i) {
      text += format_text("output y{0} = neg(non_zero(positive, count=k{0}))\n", i);
    }
    const Graph graph = parse_graph(text);
    cpu::Executor executor = executor_for(graph);
    return bytes_allocated_by([&] { run_on(executor, {tensor("f32[4] {1, -1, 2, 3}")}); });
  };
  EXPECT_LT(cost(1000), 12 * cost(100));
}

TEST(CpuExecutor, ReadsMisalignedAndWidenedWeights) {
  const Tensor half = random_tensor(DType::kF16, {9, 9});
  std::vector<std::byte> file(half.byte_size() + 1);
  half.read(0, half.size(), DType::kF16, &file[1]);
  Graph graph;
  Builder b(graph);
  const Value weight = b.constant(Tensor::view(DType::kF16, {9, 9}, &file[1]).widened(DType::kF32));
  const Value x = b.input("x", weight.type());
  b.output("y", b.add(Binary{BinaryKind::kAdd}, b.add(MatMul{}, x, weight), weight));
  cpu::Executor executor = executor_for(graph);
  expect_reference_results(executor, graph, random_inputs(graph));
}

TEST(CpuExecutor, FallsBackOnReferenceKernels) {
  const Graph graph = parse_graph(R"(input x: f16[3,5]
                                     t = transpose(x, perm=[1,0])
                                     values, indices = top_k(t, k=2, axis=1)
                                     output y = neg(values)
                                     output indices)");
  cpu::Executor executor = executor_for(graph);
  for (const uint32_t seed : {1, 2})
    expect_reference_results(executor, graph, random_inputs(graph, seed));
}

TEST(CpuExecutor, TakesEmptyTensors) {
  const Graph graph = parse_graph(R"(input x: f32[n,3]
                                     t = transpose(x, perm=[1,0])
                                     output a = relu(x)
                                     output b = matmul(t, x)
                                     output c = reduce_max(x, axes=[0])
                                     output d = pad(x, f32[] {1}, before=[1,0], after=[0,0]))");
  cpu::Executor executor = executor_for(graph);
  for (const int n : {0, 2, 0}) {
    expect_reference_results(executor, graph, {random_tensor(DType::kF32, {n, 3})});
  }
}

TEST(CpuExecutor, PlansAgainOnceDataHasDecidedASize) {
  const Graph graph = parse_graph(R"(input x: f32[n]
                                     w = cast(f16[1,20] {random 1}, to=f32)
                                     positive = greater(x, f32[] {0})
                                     where = non_zero(positive, count=m)
                                     kept = gather(x, where, axis=0)
                                     output y = matmul(kept, w)
                                     output size = dim_tensor(values=[m+n], shape=[1])
                                     output same = x
                                     output w)");
  cpu::Executor executor = executor_for(graph);
  for (const char* x :
       {"f32[3] {1, -1, 2}", "f32[3] {-1}", "f32[4] {1, 2, -3, -4}", "f32[3] {5}"}) {
    expect_reference_results(executor, graph, {tensor(x)});
  }
  Tensors outputs;
  Bindings bindings;
  executor.run(Tensors{tensor("f32[3] {1, -1, 2}")}, outputs, bindings);
  EXPECT_EQ(bindings, (Bindings{{"m", 2}, {"n", 3}}));
}

TEST(CpuExecutor, RunsRegions) {
  const Graph graph = parse_graph(R"(input x: f32[n]
      input count: i64[]
      start = exp(x)
      grown = loop(count, bool[] {1}, start, x, carried_count=1, results=[f32[m]], body={
        input i: i64[]
        input so_far: f32[k]
        input part: f32[n]
        is_first = equal(i, i64[] {0})
        next = if(is_first, part, part, results=[f32[n]], then={
          input a: f32[n]
          output b = neg(a)
        }, else={
          input a: f32[n]
          output b = tanh(a)
        })
        output go_on = less(i, i64[] {2})
        output longer = concat(so_far, next, axis=0)
      })
      output y = softmax(grown, axis=0))");
  cpu::Executor executor = executor_for(graph);
  for (const char* count : {"i64[] {0}", "i64[] {2}", "i64[] {9}"}) {
    expect_reference_results(executor, graph, {random_tensor(DType::kF32, {5}), tensor(count)});
  }
}

TEST(CpuExecutor, ErrorsNameTheSourceAndDoNoHarm) {
  const Graph graph = parse_graph(R"(input i: i64[1]
                                     output y = gather(f32[3] {1, 2, 3}, i, axis=0) @ "lookup")");
  cpu::Executor executor = executor_for(graph);
  const auto out_of_range = [&] { run_on(executor, {tensor("i64[1] {3}")}); };
  EXPECT_TRUE(refuses(out_of_range, "'lookup'"));
  EXPECT_TRUE(refuses(out_of_range, "index 3 is out of range"));
  EXPECT_TRUE(refuses([&] { run_on(executor, {tensor("i64[2] {0}")}); }, "'i'"));
  expect_reference_results(executor, graph, {tensor("i64[1] {-1}")});
}

TEST(CpuExecutor, FlushesDenormalsOnlyWhileItRuns) {
  const Graph graph = parse_graph("input x: f32[400000]\n output y = mul(x, f32[] {0.25})");
  cpu::Executor executor = executor_for(graph);
  const Tensor y = run_on(executor, {Tensor::full(DType::kF32, {400000}, FLT_MIN)})[0];
  EXPECT_TRUE(identical(y, Tensor::full(DType::kF32, {400000}, 0)));
  volatile float smallest = FLT_MIN;
  EXPECT_GT(smallest / 4, 0);
}

TEST(CpuExecutor, Profiles) {
  const Graph graph = parse_graph(R"(input x: f32[2,3]
                                     y = matmul(x, f32[3,5] {1}) @ "first"
                                     output z = atan(y) @ "second")");
  Tensors outputs;
  Bindings bindings;
  std::vector<cpu::StepProfile> steps;
  executor_for(graph).run(random_inputs(graph), outputs, bindings, &steps);
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(steps[0].source->name, "first");
  EXPECT_EQ(steps[0].flops, 60);
  EXPECT_EQ(steps[1].kernel, "reference atan");
  EXPECT_GE(steps[1].start_seconds, steps[0].start_seconds);
}

}  // namespace
}  // namespace pippin::test
