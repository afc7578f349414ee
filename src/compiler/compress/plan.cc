#include "compiler/compress/plan.h"

#include "base/hash.h"
#include "compiler/compress/sites.h"
#include "ir/copy.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"

namespace pippin::compress {
namespace {

// Numbers that fp16 holds exactly stay in two bytes in a file.
Tensor levels_as(const Tensor& levels, DType dtype) {
  return dtype == DType::kBF16 ? levels.cast(dtype) : levels.widened(dtype);
}

Value add_weight(const CompressedWeight& weight, DType dtype, Builder& b) {
  const Value codes = b.constant(weight.codes);
  const Value levels = b.constant(levels_as(weight.levels, dtype));
  if (is_palette(weight.format)) return b.add(Depalettize{}, codes, levels);
  return b.add(Dequantize{weight.block}, codes, levels, b.scalar(0, DType::kI8));
}

Value add_shifted_bias(const Tensor& bias, const std::vector<float>& shift, Builder& b) {
  std::vector<double> sums;
  for (int64_t i = 0; i < bias.size(); ++i) sums.push_back(bias.at(i) + shift[i]);
  return b.constant(Tensor::of(bias.shape(), sums).cast(bias.dtype()));
}

class PlanApplier {
 public:
  PlanApplier(const Plan& plan, const Graph& graph, bool is_region)
      : plan_(plan), keys_(is_region ? std::vector<NodeKey>() : node_keys(graph)) {}

  Graph copy(const Graph& graph) {
    Graph result = copy_graph(
        graph, [&](Node node, Values inputs, Builder& b) { return add(node, inputs, b); });
    result.remove_dead_nodes();
    return result;
  }

 private:
  struct Weight {
    const CompressedWeight* compressed = nullptr;
    Value value;
  };

  Values add(Node node, Values& inputs, Builder& b) {
    Op op = with_regions(node.op(), [&](const Region& region) {
      return std::make_shared<const Graph>(PlanApplier(plan_, *region, true).copy(*region));
    });
    const NodeGrids grids = grids_of(node);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const int id = node.input(i).id();
      if (const auto rounded = rounded_results_.find(id); rounded != rounded_results_.end()) {
        inputs[i] = rounded->second;
      } else if (i < std::ssize(grids.inputs) && grids.inputs[i]) {
        Value& pair = rounded_inputs_[id];
        if (!pair) pair = add_pair(inputs[i], *grids.inputs[i], b);
        inputs[i] = pair;
      } else if (is_weight_operand(node, i) && node.input(i).constant()) {
        use_compressed_weight(node, i, op, inputs, b);
      }
    }
    Values results = b.add_results(op, inputs);
    if (grids.result) rounded_results_[node.result().id()] = add_pair(results[0], *grids.result, b);
    return results;
  }

  NodeGrids grids_of(Node node) const {
    if (keys_.empty()) return {};
    const auto found = plan_.activations.find(keys_[node.id()]);
    return found == plan_.activations.end() ? NodeGrids() : found->second;
  }

  static Value add_pair(Value x, ActivationGrid grid, Builder& b) {
    const Value scale = b.scalar(grid.scale, x.dtype());
    const Value zero = b.scalar(grid.zero, DType::kU8);
    return b.add(Dequantize{}, b.add(Quantize{}, x, scale, zero), scale, zero);
  }

  const CompressedWeight* find_weight(const Tensor& tensor) const {
    // Most constants can be told from every weight without reading them.
    const auto alike = plan_.weights.lower_bound({tensor.shape(), 0});
    if (alike == plan_.weights.end() || alike->first.first != tensor.shape()) return nullptr;
    const auto found = plan_.weights.find(key_of(tensor));
    return found == plan_.weights.end() ? nullptr : found->second.get();
  }

  void use_compressed_weight(Node node, int operand, Op& op, Values& inputs, Builder& b) {
    const Value original = node.input(operand);
    const auto [entry, is_new] = weights_.try_emplace(original.id());
    Weight& weight = entry->second;
    if (is_new) weight.compressed = find_weight(*original.constant());
    if (!weight.compressed) return;
    const CompressedWeight& compressed = *weight.compressed;
    const Linear* linear = node.as<Linear>();
    if (compressed.is_transposed && !(linear && linear->transposed)) return;

    if (!weight.value) weight.value = add_weight(compressed, original.dtype(), b);
    inputs[operand] = weight.value;
    if (linear) {
      op = Linear{.transposed = linear->transposed && !compressed.is_transposed,
                  .may_round_input = !is_palette(compressed.format)};
    }
    if (takes_moments(node) &&
        node.input(2).constant()->size() == std::ssize(compressed.bias_shift))
      inputs[2] = add_shifted_bias(*node.input(2).constant(), compressed.bias_shift, b);
  }

  const Plan& plan_;
  std::vector<NodeKey> keys_;
  // By the id of the original value.
  std::map<int, Weight> weights_;
  std::map<int, Value> rounded_inputs_, rounded_results_;
};

}  // namespace

WeightKey key_of(const Tensor& weight) {
  const auto type = static_cast<uint64_t>(weight.stored_dtype());
  return {weight.shape(), hash_bytes(weight.stored_data(), type)};
}

std::vector<NodeKey> node_keys(const Graph& graph) {
  std::map<std::pair<std::string, std::string>, int> counts;
  std::vector<NodeKey> keys(graph.nodes().size());
  for (const Node node : graph.nodes()) {
    if (node.inputs().empty() || node.result_count() != 1 || !is_float(node.result().dtype()))
      continue;
    const std::string op(node.op().name());
    keys[node.id()] = {node.source().name, op, counts[{node.source().name, op}]++};
  }
  return keys;
}

void apply(const Plan& plan, Graph& graph) { graph = PlanApplier(plan, graph, false).copy(graph); }

}  // namespace pippin::compress
