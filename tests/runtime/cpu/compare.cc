#include "runtime/cpu/compare.h"

#include <cmath>

#include "base/thread_pool.h"
#include "eval/interpreter.h"
#include "ir/text.h"
#include "runtime/cpu/vector_widths.h"
#include "runtime/cpu/weight_cache.h"

namespace pippin::test {
namespace {

std::shared_ptr<ThreadPool> shared_pool(int threads) {
  static std::map<int, std::shared_ptr<ThreadPool>> pools;
  if (!pools[threads]) pools[threads] = std::make_shared<ThreadPool>(threads);
  return pools[threads];
}

// NaN wherever there can be one, to show up a step that reads what an earlier run left behind.
Tensors poisoned(Tensors inputs) {
  for (Tensor& input : inputs) {
    if (is_float(input.dtype())) input = Tensor::full(input.dtype(), input.shape(), NAN);
  }
  return inputs;
}

std::vector<cpu::StepProfile> profile_with(const cpu::Kernels& kernels, const Graph& graph,
                                           int threads) {
  Tensors outputs;
  Bindings bindings;
  std::vector<cpu::StepProfile> steps;
  cpu::Executor(graph, shared_pool(threads), std::make_shared<cpu::WeightCache>(kernels))
      .run(random_inputs(graph), outputs, bindings, &steps);
  return steps;
}

std::string steps_with(const cpu::Kernels& kernels, const Graph& graph, int threads) {
  std::string names;
  for (const auto& step : profile_with(kernels, graph, threads))
    names += (names.empty() ? "" : "; ") + step.kernel;
  return names;
}

}  // namespace

void expect_fast(const std::string& text, double tolerance, const Tensors& given) {
  SCOPED_TRACE(text);
  const Graph graph = parse_graph(text);
  const Tensors inputs = given.empty() ? random_inputs(graph) : given;
  const Tensors expected = eval::run(graph, inputs);
  std::vector<cpu::Kernels> tables;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    tables.push_back(on_cpu(kernels, {}));
    if (kernels.paired.multiply) tables.push_back(on_cpu(kernels, kZen5));
  }
  const cpu::Kernels& widest = stand_in_kernels().front();
  if (tables.front().lanes < widest.lanes) tables.push_back(widest);
  for (const cpu::Kernels& kernels : tables) {
    const auto weights = std::make_shared<cpu::WeightCache>(kernels);
    for (const int threads : {1, 3}) {
      SCOPED_TRACE(format_text("{}{} on {}", kernels.name,
                               kernels.cpu.has_spare_adders ? " with spare adders" : "",
                               count_of(threads, "thread")));
      cpu::Executor executor(graph, shared_pool(threads), weights);
      Tensors outputs = run_on(executor, poisoned(inputs));
      Bindings bindings;
      std::vector<cpu::StepProfile> steps;
      executor.run(inputs, outputs, bindings, &steps);
      ASSERT_EQ(outputs.size(), expected.size());
      for (size_t i = 0; i < outputs.size(); ++i) {
        ASSERT_TRUE(agree(outputs[i], expected[i], tolerance)) << graph.outputs()[i].name;
      }
      for (const auto& step : steps)
        ASSERT_FALSE(step.kernel.starts_with("reference")) << step.kernel;
    }
  }
}

std::string steps_of(const std::string& text, int threads) {
  const Graph graph = parse_graph(text);
  const std::string here = steps_with(on_cpu(cpu::supported_kernels().front(), {}), graph, threads);
  for (const cpu::Kernels& kernels : stand_in_kernels()) {
    EXPECT_EQ(steps_with(kernels, graph, threads), here) << "with " << kernels.name << ":\n"
                                                         << text;
  }
  return here;
}

std::string choices_of(const std::string& text, const cpu::Kernels& kernels, int threads) {
  std::string choices;
  for (const auto& step : profile_with(kernels, parse_graph(text), threads)) {
    if (!step.choice.empty())
      choices += (choices.empty() ? "" : "; ") + step.kernel + ": " + step.choice;
  }
  return choices;
}

Tensors run_on(cpu::Executor& executor, const Tensors& inputs) {
  Tensors outputs;
  Bindings bindings;
  executor.run(inputs, outputs, bindings);
  return outputs;
}

}  // namespace pippin::test
