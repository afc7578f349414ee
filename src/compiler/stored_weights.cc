#include "compiler/stored_weights.h"

#include <map>

#include "base/mapped_pages.h"
#include "ir/copy.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/window.h"

namespace pippin {
namespace {

// Biases and scales are cheap to keep exact.
constexpr int64_t kSmallestWeight = 1024;

// Other constants may be coordinates or sizes, which fp16 would spoil.
bool is_weight_operand(Node node, int index) {
  if (node.as<Gather>()) return index == 0;
  return node.as<MatMul>() ||
         (index == 1 && (node.as<Conv>() || node.as<ConvTranspose>() || node.as<Linear>()));
}

class Weights {
 public:
  explicit Weights(const PrecisionPlan& plan) : plan_(plan) {}

  void note_uses(const Graph& graph) {
    for (const Node node : graph.nodes()) {
      // Scales and palettes are small, and a rounded one would be off for all that share it.
      const bool in_fp32 = plan_.of(node).float_type == DType::kF32 || node.as<Quantize>() ||
                           node.as<Dequantize>() || node.as<Depalettize>();
      for (int i = 0; i < std::ssize(node.inputs()); ++i) {
        const Tensor* constant = node.input(i).constant();
        if (constant && (in_fp32 || is_weight_operand(node, i))) note_use(*constant, in_fp32);
      }
      for (const Region& region : node.op().regions()) note_uses(*region);
    }
  }

  void note_use(const Tensor& tensor, bool in_fp32) {
    if (tensor.dtype() != DType::kF32 || tensor.stored_dtype() != DType::kF32) return;
    if (tensor.size() < kSmallestWeight) return;
    Weight& weight = weights_[key_of(tensor)];
    weight.original = tensor;
    weight.in_fp32 |= in_fp32;
  }

  void round() {
    for (auto& [key, weight] : weights_) {
      if (weight.in_fp32 || !fits(weight.original, DType::kF16)) continue;
      weight.rounded = weight.original.cast(DType::kF16).widened(DType::kF32);
      release_mapped_pages(weight.original);
    }
  }

  bool empty() const { return weights_.empty(); }

  Tensor replace(const Tensor& tensor) const {
    const auto found = weights_.find(key_of(tensor));
    if (found == weights_.end() || !found->second.rounded.defined()) return tensor;
    return found->second.rounded.reshaped(tensor.shape());
  }

  Graph replace(const Graph& graph) const {
    return copy_graph(graph, [&](Node node, Values inputs, Builder& b) {
      return b.add_results(replace(node.op()), std::move(inputs));
    });
  }

 private:
  struct Weight {
    Tensor original;
    Tensor rounded;
    bool in_fp32 = false;
  };
  using Key = std::tuple<const std::byte*, int64_t, DType>;

  static Key key_of(const Tensor& tensor) {
    return {tensor.stored_bytes(), tensor.size(), tensor.dtype()};
  }

  Op replace(const Op& op) const {
    if (const Constant* constant = op.as<Constant>()) return Constant{replace(constant->value)};
    return with_regions(
        op, [&](const Region& region) { return std::make_shared<const Graph>(replace(*region)); });
  }

  const PrecisionPlan& plan_;
  std::map<Key, Weight> weights_;
};

}  // namespace

void store_weights_as_fp16(Model& model, std::vector<Partitions>& partitions,
                           const PrecisionPlan& plan) {
  std::vector<Blob*> blobs;
  for (Partitions& of_function : partitions) {
    for (Partition& partition : of_function) {
      for (Variant& variant : partition.variants) {
        for (Blob& blob : variant.blobs) blobs.push_back(&blob);
      }
    }
  }
  Weights weights(plan);
  for (const Function& function : model.functions) weights.note_uses(function.graph);
  for (const Blob* blob : blobs) weights.note_use(blob->source, blob->dtype != DType::kF16);
  if (weights.empty()) return;
  weights.round();
  for (Function& function : model.functions) function.graph = weights.replace(function.graph);
  for (Blob* blob : blobs) blob->source = weights.replace(blob->source);
}

}  // namespace pippin
