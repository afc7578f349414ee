// Ops over whole axes: softmax, layer norm and reductions.
#include <algorithm>

#include "ir/ops/norm.h"
#include "ir/ops/reduce.h"
#include "runtime/cpu/steps/elementwise.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

// The order of `value`, but with `axes` innermost.
Ints order_ending_in(Planner& planner, Value value, const Ints& axes) {
  Ints order = planner.view(value).order();
  std::erase_if(order, [&](int64_t axis) { return contains(axes, axis); });
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

// Runs body(frame, x, out) on rows that are made of `axes`.
template <class Body>
void add_row_step(Planner& planner, Node node, const Ints& axes, Step& step, Body body) {
  const Ints order = order_ending_in(planner, node.input(0), axes);
  const View x = planner.dense(node.input(0), order);
  const View result = planner.dense_result(node.result(), order);
  const int64_t columns = element_count(permuted(x.shape, axes)), rows = x.size() / columns;
  const int64_t tasks = planner.tasks(rows, x.size() + 50 * rows);
  step.flops = 5 * x.size();
  step.run = [=, in = step.use(x), out = step.use(result)](const Frame& frame) {
    frame.split(rows, tasks, [&](int64_t begin, int64_t end, int) {
      body(frame, {frame.at(in) + begin * columns, columns},
           {frame.at(out) + begin * columns, columns, end - begin, columns});
    });
  };
  planner.add(std::move(step));
  round_result(planner, node.result());
}

bool plan_softmax(Planner& planner, const Softmax& op, Node node) {
  if (!is_held_as_f32(node.result())) return false;
  const Kernels& kernels = planner.kernels();
  const auto kernel = op.kind == SoftmaxKind::kSoftmax ? kernels.softmax : kernels.log_softmax;
  Step step{.kernel = std::string(node.op().name())};
  add_row_step(planner, node, {op.axis}, step,
               [=](const Frame&, Rows x, Block out) { kernel(x, out); });
  return true;
}

bool plan_layer_norm(Planner& planner, const LayerNorm& op, Node node) {
  if (!is_held_as_f32(node.result())) return false;
  const View scale = planner.dense(node.input(1)), bias = planner.dense(node.input(2));
  Step step{.kernel = "layer_norm"};
  step.use(scale);
  step.use(bias);
  add_row_step(planner, node, axis_range(op.axis, node.result().rank()), step,
               [=, kernel = planner.kernels().layer_norm](const Frame& frame, Rows x, Block out) {
                 kernel(x, {frame.at(scale.ref()), 0, scale.rank() == 0},
                        {frame.at(bias.ref()), 0, bias.rank() == 0}, op.epsilon, out);
               });
  return true;
}

// A dense tensor, seen as [outer, count, inner].
struct Reduction {
  int64_t outer = 1;
  int64_t count = 1;
  int64_t inner = 1;
};

// Nothing if the axes are not neighbours in memory.
std::optional<Reduction> as_reduction(const Ints& shape, const Ints& order, const Ints& axes) {
  Reduction sizes;
  for (const int64_t axis : order) {
    if (!contains(axes, axis)) {
      (sizes.count == 1 ? sizes.outer : sizes.inner) *= shape[axis];
    } else if (sizes.inner == 1 || shape[axis] == 1) {
      sizes.count *= shape[axis];
    } else {
      return std::nullopt;
    }
  }
  return sizes;
}

void add_reduction(Planner& planner, std::string_view name, const ReduceKernels& kernels,
                   const View& x, Reduction sizes, float scale, const View& result) {
  constexpr int64_t kColumns = 256;

  const int64_t across = ceil_div(sizes.inner, kColumns), units = sizes.outer * across;
  const int64_t tasks = planner.tasks(units, x.size() / 4 + 20 * sizes.outer);
  Step step{.kernel = std::string(name), .flops = x.size()};
  step.run = [kernels, sizes, across, units, tasks, scale, in = step.use(x),
              out = step.use(result)](const Frame& frame) {
    frame.split(units, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t row = unit / across, column = unit % across * kColumns;
        const float* from = frame.at(in) + row * sizes.count * sizes.inner + column;
        float* to = frame.at(out) + row * sizes.inner + column;
        if (sizes.inner == 1) {
          *to = kernels.row(from, sizes.count) * scale;
        } else {
          kernels.columns({from, sizes.inner}, sizes.count,
                          std::min(+kColumns, sizes.inner - column), scale, to);
        }
      }
    });
  };
  planner.add(std::move(step));
}

bool plan_reduce(Planner& planner, const Reduce& op, Node node) {
  const Value input = node.input(0);
  if (!is_held_as_f32(input) || op.kind == ReduceKind::kProd) return false;
  Ints order = planner.view(input).order();
  if (!as_reduction(sizes_of(input), order, op.axes))
    order = order_ending_in(planner, input, op.axes);
  View x = planner.dense(input, order);
  Reduction sizes = as_reduction(x.shape, order, op.axes).value();
  const ReduceKernels& kernels = op.kind == ReduceKind::kMin   ? planner.kernels().min
                                 : op.kind == ReduceKind::kMax ? planner.kernels().max
                                                               : planner.kernels().sum;
  const float scale = op.kind == ReduceKind::kMean ? 1.0f / sizes.count : 1;
  Ints kept = x.shape;
  for (const int64_t axis : op.axes) kept[axis] = 1;

  // Each thread first reduces the rows that it made, so that they need not change caches.
  const int64_t parts = planner.threads();
  if (sizes.outer == 1 && sizes.count % parts == 0 && planner.tasks(parts, x.size() / 4) > 1) {
    const View partial = planner.allocate(DType::kF32, {parts, sizes.inner});
    add_reduction(planner, node.op().name(), kernels, x, {parts, sizes.count / parts, sizes.inner},
                  1, partial);
    x = partial;
    sizes.count = parts;
  }
  const View result = planner.allocate(DType::kF32, kept, order);
  add_reduction(planner, node.op().name(), kernels, x, sizes, scale, result);
  planner.bind(node.result(), planner.reshape(result, sizes_of(node.result())));
  round_result(planner, node.result());
  return true;
}

}  // namespace

void add_row_rules(RuleTable& rules) {
  rules.add(plan_softmax);
  rules.add(plan_layer_norm);
  rules.add(plan_reduce);
}

}  // namespace pippin::cpu
