#include "runtime/cpu/constants.h"

#include <algorithm>

#include "eval/evaluate.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/layout.h"

namespace pippin::cpu {
namespace {

// A larger expression is computed at once and becomes a leaf, which bounds the recursion.
constexpr int kMaxExpression = 32;

// A result that is larger than this and than its inputs is computed by each run instead.
constexpr int64_t kMaxGrowth = 1 << 20;

int64_t element_total(const Values& values) {
  int64_t total = 0;
  for (const Value& value : values) total += element_count(value.shape().to_ints());
  return total;
}

}  // namespace

Constants::Constants(const Graph& graph) : entries_(graph.value_count()) {
  for (const Node& node : graph.nodes()) {
    if (const Constant* constant = node.as<Constant>()) {
      entries_[node.result().id()] = {1, constant->value};
      continue;
    }
    const Values& inputs = node.inputs();
    if (node.as<Input>() ||
        !std::all_of(inputs.begin(), inputs.end(), [&](Value v) { return contains(v); }) ||
        element_total(node.results()) > std::max(kMaxGrowth, element_total(inputs))) {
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

Tensor Constants::evaluate(Value value) const {
  if (const Tensor& leaf = entries_[value.id()].tensor; leaf.defined()) return leaf;
  const Node node = value.producer();
  Tensors inputs;
  for (const Value& input : node.inputs()) inputs.push_back(evaluate(input));
  // These two need no copy, and are what usually stands between a weight and its layer.
  if (node.as<Reshape>()) return inputs[0].reshaped(value.shape().to_ints());
  if (node.as<Cast>() && inputs[0].dtype() == DType::kF16 && value.dtype() == DType::kF32) {
    return inputs[0].widened(DType::kF32);
  }
  return with_place([&] { return to_string(node); },
                    [&] { return eval::evaluate(node.op(), inputs)[value.index()]; });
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
