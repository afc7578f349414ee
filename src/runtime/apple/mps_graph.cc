#include "runtime/apple/mps_graph.h"

#include "base/require.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"
#include "ir/ops/layout.h"
#include "ir/ops/matmul.h"
#include "ir/ops/norm.h"
#include "ir/ops/window.h"
#include "runtime/apple/foundation.h"
#include "runtime/apple/mps_api.h"

namespace pippin::apple {
namespace {

constexpr uint64_t kExplicitPadding = 0;  // MPSGraphPaddingStyle.
constexpr uint64_t kNchw = 0;             // MPSGraphTensorNamedDataLayout.
constexpr uint64_t kOihw = 2;

// A scalar is held as [1].
Ints sizes_of(Value value) { return value.rank() == 0 ? Ints{1} : value.shape().to_ints(); }

class Emitter {
 public:
  explicit Emitter(const Graph& legal)
      : graph_(require_object(create("MPSGraph"), "make a graph")), tensors_(legal.value_count()) {}

  MpsGraph emit(const Graph& legal) {
    for (const Node node : legal.nodes()) {
      if (!is_constant(node) && !node.as<Input>()) keep(node.result(), call(node));
    }
    MpsGraph result{.graph = graph_};
    // Each target is its own op, even if it is an input or repeats another.
    for (const auto& [name, value] : legal.outputs()) {
      result.outputs.push_back(api_.identity(graph_, tensor(value), nullptr));
      require_object(result.outputs.back(), "make an output");
    }
    for (const auto& [name, value] : legal.inputs()) result.inputs.push_back(tensors_[value.id()]);
    return result;
  }

 private:
  static bool is_constant(Node node) {
    return node.as<Constant>() || (node.as<Cast>() && node.input(0).constant());
  }

  // If MPSGraph read an op differently, the next op could abort.
  void keep(Value value, Id made) {
    require_object(made, "add an op");
    const Ints shape = numbers_of(api_.tensor_shape(made));
    require(shape == sizes_of(value) && api_.tensor_type(made) == mps_data_type(value.dtype()),
            "for {} it inferred shape {} and type {:#x}, where {} is right", value.producer(),
            shape, api_.tensor_type(made), value.type());
    tensors_[value.id()] = made;
  }

  // Inputs and constants are made when first read.
  Id tensor(Value value) {
    if (tensors_[value.id()]) return tensors_[value.id()];
    const Node node = value.producer();
    const Id shape = ns_numbers(sizes_of(value));
    const uint32_t type = mps_data_type(value.dtype());
    if (node.as<Input>()) {
      keep(value, api_.placeholder(graph_, shape, type, nullptr));
    } else {
      const Tensor& source = *(node.as<Cast>() ? node.input(0) : value).constant();
      // Reading leaves no widened copy of the weight behind.
      const Tensor dense = Tensor::empty(value.dtype(), source.shape());
      source.read(0, source.size(), dense.dtype(), dense.mutable_bytes());
      const Id data = foundation().data(dense.bytes(), dense.byte_size());
      keep(value, api_.constant(graph_, require_object(data, "copy a weight"), shape, type));
    }
    return tensors_[value.id()];
  }

  Id conv_descriptor(const Window& w, int64_t groups) const {
    const Ints before = w.pads_before.to_ints();
    const Ints after = w.pads_after.to_ints();
    return require_object(api_.conv_descriptor(w.strides[1], w.strides[0], w.dilations[1],
                                               w.dilations[0], groups, before[1], after[1],
                                               before[0], after[0], kExplicitPadding, kNchw, kOihw),
                          "describe a convolution");
  }

  Id pool(const Pool& op, Id x) const {
    const Window& w = op.window;
    const Ints before = w.pads_before.to_ints();
    const Ints after = w.pads_after.to_ints();
    const Id descriptor =
        require_object(api_.pool_descriptor(op.kernel[1], op.kernel[0], w.strides[1], w.strides[0],
                                            w.dilations[1], w.dilations[0], before[1], after[1],
                                            before[0], after[0], kExplicitPadding, kNchw),
                       "describe a pooling");
    if (op.kind == PoolKind::kMax) return api_.max_pool(graph_, x, descriptor, nullptr);
    api_.set_counts_padding(descriptor, op.count_padding);
    return api_.average_pool(graph_, x, descriptor, nullptr);
  }

  Id slice(const Slice& op, Id x) const {
    const Ints starts = op.starts.to_ints();
    Ints ends = op.sizes.to_ints();
    for (size_t i = 0; i < ends.size(); ++i) ends[i] = starts[i] + (ends[i] - 1) * op.steps[i] + 1;
    return api_.slice(graph_, x, ns_numbers(starts), ns_numbers(ends), ns_numbers(op.steps),
                      nullptr);
  }

  Id call(Node node) {
    const auto in = [&](int index) { return tensor(node.input(index)); };
    const auto shape = [&] { return ns_numbers(sizes_of(node.result())); };
    const Id g = graph_;
    const Id x = in(0);
    constexpr Id kNoName = nullptr;

    if (const auto* op = node.as<Unary>()) return api_.unary.at(op->kind)(g, x, kNoName);
    if (const auto* op = node.as<Binary>()) return api_.binary.at(op->kind)(g, x, in(1), kNoName);
    if (const auto* op = node.as<Cast>()) return api_.cast(g, x, mps_data_type(op->to), kNoName);
    if (node.as<Select>()) return api_.select(g, x, in(1), in(2), kNoName);
    if (node.as<Reshape>()) return api_.reshape(g, x, shape(), kNoName);
    if (node.as<Broadcast>()) return api_.broadcast(g, x, shape(), kNoName);
    if (const auto* op = node.as<Transpose>())
      return api_.transpose(g, x, ns_numbers(op->perm), kNoName);
    if (const auto* op = node.as<Slice>()) return slice(*op, x);
    if (const auto* op = node.as<Gather>()) return api_.gather(g, x, in(1), op->axis, 0, kNoName);
    if (const auto* op = node.as<Softmax>()) return api_.softmax(g, x, op->axis, kNoName);
    if (node.as<MatMul>()) return api_.matmul(g, x, in(1), kNoName);
    if (const auto* op = node.as<Pool>()) return pool(*op, x);
    if (const auto* op = node.as<Reduce>()) {
      return api_.reduce.at(op->kind)(g, x, ns_numbers(op->axes), kNoName);
    }
    if (const auto* op = node.as<Conv>()) {
      return api_.conv(g, x, in(1), conv_descriptor(op->window, op->groups), kNoName);
    }
    if (const auto* op = node.as<ConvTranspose>()) {
      const Id descriptor = conv_descriptor(op->window, op->groups);
      return api_.conv_transpose(g, x, in(1), shape(), descriptor, kNoName);
    }
    const auto* op = node.as<Concat>();
    PIPPIN_CHECK(op);
    std::vector<Id> parts;
    for (const Value& part : node.inputs()) parts.push_back(tensor(part));
    return api_.concat(g, ns_array(parts), op->axis, kNoName);
  }

  const MpsApi& api_ = mps();
  const Id graph_;
  std::vector<Id> tensors_;  // By value.
};

}  // namespace

uint32_t mps_data_type(DType dtype) {
  switch (dtype) {
    case DType::kF32: return 0x10000020;
    case DType::kF16: return 0x10000010;
    case DType::kI32: return 0x20000020;
    case DType::kBool: return 0x80000008;
    default: PIPPIN_UNREACHABLE();
  }
}

MpsGraph build_mps_graph(const Graph& legal) { return Emitter(legal).emit(legal); }

}  // namespace pippin::apple
