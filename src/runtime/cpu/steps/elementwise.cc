// Element-wise ops on floats that no other step has taken over.
#include "runtime/cpu/steps/elementwise.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/quantize.h"
#include "runtime/cpu/steps/blocks.h"
#include "runtime/cpu/steps/chain.h"
#include "runtime/cpu/steps/copy.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

// `value` as f32, broadcast to `result`, and either adjacent or repeated along the innermost loop.
View operand_view(Planner& planner, Value value, const View& result) {
  const Ints order = result.order();
  if (planner.constants().contains(value) && !is_held_as_f32(value) && value.rank() == 0) {
    const auto widen = [](const Tensor& tensor, WeightCache&) { return tensor.cast(DType::kF32); };
    return planner.weight(value, "f32", {}, widen).broadcast(result.shape);
  }
  View view = planner.view(value);
  const int64_t stride = Loops({result, view.broadcast(result.shape)}, order, 1).strides[1].back();
  if ((stride != 0 && stride != 1) || (view.dtype != DType::kF32 && view.repeats())) {
    Ints own_order;
    for (const int64_t axis : order) {
      const int64_t own_axis = axis - (result.rank() - value.rank());
      if (own_axis >= 0) own_order.push_back(own_axis);
    }
    view = planner.dense(value, own_order);
  }
  return converted(planner, view, DType::kF32).broadcast(result.shape);
}

Rows rows_of(const BlockOperand& operand, const Frame& frame, const BlockPlace& at) {
  return {operand.address<float>(frame, at), operand.row_stride, operand.column_stride == 0};
}

void add_chain(Planner& planner, const View& x, const std::vector<Link>& links,
               const View& result) {
  Step step{.flops = result.size() * static_cast<int64_t>(links.size())};
  std::vector<View> views = {result, x};
  for (const Link& link : links) {
    step.kernel += (step.kernel.empty() ? "" : " + ") + std::string(link.name);
    if (link.binary) views.push_back(operand_view(planner, link.operand, result));
  }
  const Loops loops(views, result.order(), 2);
  std::vector<BlockOperand> operands;
  for (int i = 0; i < views.size(); ++i) {
    operands.emplace_back(loops, i, views[i]);
    step.use(views[i]);
  }
  step.allow_in_place(result, x);
  if (links[0].binary) step.allow_in_place(result, views[2]);

  const Blocks blocks(loops);
  const int64_t tasks = planner.tasks(blocks.count(), step.flops / 2);
  step.run = [=](const Frame& frame) {
    blocks.visit(frame, tasks, [&](const BlockPlace& at) {
      const Block out{operands[0].address<float>(frame, at), operands[0].row_stride, at.rows,
                      at.columns};
      Rows current = rows_of(operands[1], frame, at);
      size_t next = 2;
      for (const Link& link : links) {
        link.apply(current, link.binary ? rows_of(operands[next++], frame, at) : Rows(), out);
        current = out.as_rows();
      }
    });
  };
  planner.add(std::move(step));
}

// The first node of a chain, unlike the rest, may broadcast both of its operands.
template <class T>
bool plan_chain(Planner& planner, const T&, Node node) {
  const Value x = node.input(0);
  std::vector<Link> links;
  if (!append_links(planner, node, x, links)) return false;
  if (links.empty()) {
    planner.bind(node.result(), planner.view(x));
    return true;
  }
  Value last = node.result();
  while (const Node next = planner.sole_consumer(last)) {
    if (next.result_count() != 1 || next.result().shape() != last.shape() ||
        !append_links(planner, next, last, links)) {
      break;
    }
    planner.absorb(next);
    last = next.result();
  }
  const Ints order = elementwise_order(planner, node);
  const View result =
      order.empty() ? planner.dense_result(last, order) : planner.result(last, order);
  add_chain(planner, operand_view(planner, x, result), links, result);
  return true;
}

bool plan_cast(Planner& planner, const Cast& op, Node node) {
  const View x = planner.view(node.input(0));
  planner.bind(node.result(), converted(planner, x, storage_type(op.to)));
  round_result(planner, node.result());
  return true;
}

Link arithmetic(Planner& planner, BinaryKind kind, Value operand) {
  return {.name = to_string(kind), .binary = planner.kernels().binary(kind), .operand = operand};
}

// Both go through f32, which holds every integer of up to 16 bits.
bool plan_quantize(Planner& planner, const Quantize&, Node node) {
  const auto [x, scale, zero] = node.inputs<3>();
  if (x.dtype() != DType::kF32 || size_of(zero.dtype()) > 2) return false;
  const Kernels& kernels = planner.kernels();
  const Ints order = elementwise_order(planner, node);
  std::vector<Link> links = {arithmetic(planner, BinaryKind::kDiv, scale),
                             {"round", kernels.unary(UnaryKind::kRound)},
                             arithmetic(planner, BinaryKind::kAdd, zero)};

  // Most quantized graphs dequantize at once, and then the integers need not be stored.
  const Node next = planner.sole_consumer(node.result());
  if (next && next.op() == Dequantize{} && next.result().dtype() == DType::kF32 &&
      planner.is_ready(next.input(1)) && planner.is_ready(next.input(2))) {
    links.push_back({"saturate", kernels.saturate, static_cast<float>(lowest_value(zero.dtype())),
                     static_cast<float>(highest_value(zero.dtype()))});
    links.push_back(arithmetic(planner, BinaryKind::kSub, next.input(2)));
    links.push_back(arithmetic(planner, BinaryKind::kMul, next.input(1)));
    planner.absorb(next);
    const View result = planner.dense_result(next.result(), order);
    add_chain(planner, operand_view(planner, x, result), links, result);
    return true;
  }
  const View steps = planner.allocate(DType::kF32, sizes_of(x), order);
  add_chain(planner, operand_view(planner, x, steps), links, steps);
  planner.bind(node.result(), converted(planner, steps, zero.dtype()));
  return true;
}

bool plan_dequantize(Planner& planner, const Dequantize& op, Node node) {
  const auto [x, scale, zero] = node.inputs<3>();
  if (!op.block.empty() || !is_held_as_f32(scale) || size_of(x.dtype()) > 2) return false;
  std::vector<Link> links = {arithmetic(planner, BinaryKind::kSub, zero),
                             arithmetic(planner, BinaryKind::kMul, scale)};
  append_rounding(planner.kernels(), scale.dtype(), links);
  const View result = planner.dense_result(node.result(), elementwise_order(planner, node));
  add_chain(planner, operand_view(planner, x, result), links, result);
  return true;
}

}  // namespace

void round_result(Planner& planner, Value value) {
  std::vector<Link> links;
  append_rounding(planner.kernels(), value.dtype(), links);
  if (!links.empty()) add_chain(planner, planner.view(value), links, planner.view(value));
}

Ints elementwise_order(Planner& planner, Node node) {
  const Ints shape = sizes_of(node.result());
  Ints best = axis_range(0, node.result().rank());
  for (const Value& value : node.inputs()) {
    if (planner.constants().contains(value)) continue;
    const View view = planner.view(value).broadcast(shape);
    // An unusual order was chosen for a reason, which probably holds for what follows too.
    if (!view.repeats() && std::is_sorted(best.begin(), best.end())) best = view.order();
  }
  return best;
}

void add_elementwise_rules(RuleTable& rules) {
  rules.add(plan_chain<Unary>);
  rules.add(plan_chain<Binary>);
  rules.add(plan_chain<Cast>);
  rules.add(plan_cast);
  rules.add(plan_quantize);
  rules.add(plan_dequantize);
}

}  // namespace pippin::cpu
