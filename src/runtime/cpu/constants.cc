#include "runtime/cpu/constants.h"

#include <algorithm>
#include <map>

#include "eval/evaluate.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/layout.h"
#include "ir/ops/matmul.h"
#include "ir/ops/window.h"

namespace pippin::cpu {
namespace {

// A larger expression is computed at once and becomes a leaf, which bounds the recursion. Plans
// cannot share such a leaf, so this leaves room for the basis of a Fourier transform.
constexpr int kMaxExpression = 256;

// A result that is larger than this and than its inputs is computed by each run instead, unless it
// is worth keeping.
constexpr int64_t kMaxGrowth = 1 << 20;

int64_t element_total(const Values& values) {
  int64_t total = 0;
  for (const Value& value : values) total += element_count(value.shape().to_ints());
  return total;
}

// By node: whether it goes into a layer's weight, which each run would also have to pack, or into
// a table of sines, which is slow to make. A broadcast costs nothing where it is.
std::vector<bool> worth_keeping(const Graph& graph) {
  std::vector<bool> varies(graph.nodes().size()), worth(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    varies[node.id()] = node.as<Input>() || std::ranges::any_of(node.inputs(), [&](Value input) {
                          return varies[input.producer().id()];
                        });
  }
  const auto keep = [&](Value value) {
    const Node producer = value.producer();
    worth[producer.id()] = !varies[producer.id()] && !producer.as<Broadcast>();
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const Unary* unary = node->as<Unary>();
    if (unary && (unary->kind == UnaryKind::kSin || unary->kind == UnaryKind::kCos)) {
      keep(node->result());
    }
    if (node->as<MatMul>() || node->as<Linear>() || node->as<Conv>()) keep(node->input(1));
    if (worth[node->id()]) std::ranges::for_each(node->inputs(), keep);
  }
  return worth;
}

Tensor compute(Value value, const Tensors& inputs) {
  const Node node = value.producer();
  // These two need no copy, and are what usually stands between a weight and its layer.
  if (node.as<Reshape>()) return inputs[0].reshaped(value.shape().to_ints());
  if (node.as<Cast>() && inputs[0].dtype() == DType::kF16 && value.dtype() == DType::kF32) {
    return inputs[0].widened(DType::kF32);
  }
  return with_place([&] { return to_string(node); },
                    [&] { return eval::evaluate(node.op(), inputs)[value.index()]; });
}

}  // namespace

Constants::Constants(const Graph& graph) : entries_(graph.value_count()) {
  const std::vector<bool> kept = worth_keeping(graph);
  for (const Node& node : graph.nodes()) {
    if (const Constant* constant = node.as<Constant>()) {
      entries_[node.result().id()] = {1, constant->value};
      continue;
    }
    const Values& inputs = node.inputs();
    if (node.as<Input>() ||
        !std::all_of(inputs.begin(), inputs.end(), [&](Value v) { return contains(v); }) ||
        (!kept[node.id()] &&
         element_total(node.results()) > std::max(kMaxGrowth, element_total(inputs)))) {
      continue;
    }
    int node_count = 1;
    for (const Value& input : inputs) node_count += entries_[input.id()].node_count;
    for (const Value& result : node.results()) {
      entries_[result.id()] =
          node_count > kMaxExpression ? Entry{1, evaluate(result)} : Entry{node_count};
    }
  }
}

// Each value under it is computed once, and dropped after its last use.
Tensor Constants::evaluate(Value value) const {
  struct Part {
    Value value;
    int uses = 0;
    Tensor tensor;
  };
  std::map<int, Part> parts;  // By id, which is an order that can run.
  for (Values pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Tensor& leaf = entries_[next.id()].tensor;
    Part& part = parts.try_emplace(next.id(), Part{.value = next, .tensor = leaf}).first->second;
    if (++part.uses > 1 || leaf.defined()) continue;
    const Values& inputs = next.producer().inputs();
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  for (auto& [id, part] : parts) {
    if (part.tensor.defined()) continue;
    Tensors inputs;
    for (const Value& input : part.value.producer().inputs()) {
      Part& operand = parts.at(input.id());
      inputs.push_back(operand.tensor);
      if (--operand.uses == 0) operand.tensor = {};
    }
    part.tensor = compute(part.value, inputs);
  }
  return parts.at(value.id()).tensor;
}

void Constants::describe(Value value, WeightKey& key) const {
  const Tensor& leaf = entries_[value.id()].tensor;
  key.text += leaf.defined() ? 't' : 'n';
  if (leaf.defined()) return key.add(leaf);
  const Node node = value.producer();
  key.add(Ints{static_cast<int64_t>(node.op().hash()), value.index(),
               static_cast<int64_t>(node.inputs().size())});
  for (const Value& input : node.inputs()) describe(input, key);
}

}  // namespace pippin::cpu
