#include "eval/interpreter.h"

#include "base/cancellation.h"
#include "base/require.h"
#include "eval/bound_sizes.h"
#include "eval/evaluate.h"
#include "ir/ops/control.h"
#include "ir/ops/core.h"
#include "ir/ops/layout.h"

namespace pippin::eval {
namespace {

bool is_true(const Tensor& condition) { return condition.at(0) != 0; }

Tensors run_if(const If& op, std::span<const Tensor> inputs, const Bindings& bindings,
               const RegionRunner& run_region) {
  const size_t then_count = op.then_region->inputs().size();
  return is_true(inputs[0]) ? run_region(*op.then_region, inputs.subspan(1, then_count), bindings)
                            : run_region(*op.else_region, inputs.subspan(1 + then_count), bindings);
}

Tensor stack_iterations(const Tensors& slices, const TensorType& type, const Bindings& bindings) {
  if (!slices.empty()) return evaluate(Concat{0}, slices)[0];
  Ints shape{0};
  for (const Dim& size : type.shape.from(1).substitute(bindings)) {
    shape.push_back(size.is_static() ? size.value() : 0);
  }
  return Tensor::empty(type.dtype, shape);
}

Tensors run_loop(const Loop& op, std::span<const Tensor> inputs, const Bindings& bindings,
                 const RegionRunner& run_region) {
  const int64_t limit = inputs[0].to_ints()[0];
  const size_t carried = op.carried_count;
  Tensors arguments(inputs.begin() + 1, inputs.end());  // The first becomes the iteration.
  std::vector<Tensors> scanned(op.results.size() - carried);
  bool go_on = is_true(inputs[1]);
  for (int64_t iteration = 0; go_on && iteration < limit; ++iteration) {
    arguments[0] = Tensor::of<int64_t>({}, {iteration});
    const Tensors results = run_region(*op.body, arguments, bindings);
    go_on = is_true(results[0]);
    for (size_t i = 1; i <= carried; ++i) arguments[i] = results[i];
    for (size_t i = 0; i < scanned.size(); ++i) {
      const Tensor& slice = results[1 + carried + i];
      scanned[i].push_back(slice.reshaped(Shape(slice.shape()).inserting(0, 1).to_ints()));
    }
  }
  Tensors results(arguments.begin() + 1, arguments.begin() + 1 + op.carried_count);
  for (const Tensors& slices : scanned) {
    results.push_back(stack_iterations(slices, op.results[results.size()], bindings));
  }
  return results;
}

void bind_symbols(Node node, const Tensors& results, Bindings& bindings) {
  if (const BindDims* op = node.as<BindDims>()) {
    const Shape values = results[0].to_ints();
    require(unify(op->symbols, values, bindings), "{} is out of range for sizes", values);
  }
  for (const Value result : node.results()) {
    const Tensor& actual = results[result.index()];
    if (!unify(result.shape(), actual.shape(), bindings)) {
      fail("a result is {}, where {} was expected", actual, result.shape().substitute(bindings));
    }
  }
}

}  // namespace

Tensors run_node(Node node, std::span<const Tensor> inputs, Bindings& bindings,
                 const RegionRunner& run_region) {
  return with_place([&] { return to_string(node); },
                    [&] {
                      Tensors results;
                      if (const If* branch = node.as<If>()) {
                        results = run_if(*branch, inputs, bindings, run_region);
                      } else if (const Loop* loop = node.as<Loop>()) {
                        results = run_loop(*loop, inputs, bindings, run_region);
                      } else if (const Constant* constant = node.as<Constant>()) {
                        results = {constant->value};
                      } else {
                        if (!node.op().info().binds_dims)
                          require_bound(node.op().symbols(), bindings);
                        results = evaluate(node.op().substitute(bindings), inputs);
                      }
                      if (node.op().info().binds_dims) bind_symbols(node, results, bindings);
                      return results;
                    });
}

Tensors run(const Graph& graph, std::span<const Tensor> inputs, Bindings bindings,
            const Observer& observer) {
  bind_inputs(graph, inputs, bindings);
  const RegionRunner run_region = [](const Graph& region, std::span<const Tensor> arguments,
                                     const Bindings& outer) {
    return run(region, arguments, outer);
  };
  Tensors values(graph.value_count());
  std::vector<int> uses_seen(graph.value_count());
  size_t next_input = 0;
  for (const Node node : graph.nodes()) {
    throw_if_cancelled();
    Tensors operands;
    for (const Value input : node.inputs()) {
      operands.push_back(values[input.id()]);
      if (++uses_seen[input.id()] == input.use_count()) values[input.id()] = {};
    }
    const Tensors results = node.as<Input>() ? Tensors{inputs[next_input++]}
                                             : run_node(node, operands, bindings, run_region);
    if (observer) observer(node, results);
    for (int i = 0; i < node.result_count(); ++i) values[node.result(i).id()] = results[i];
  }
  Tensors outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(values[output.value.id()]);
  return outputs;
}

}  // namespace pippin::eval
