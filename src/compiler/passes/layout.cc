// Reshapes and transposes sink towards the outputs, where they meet and merge.
#include "ir/ops/layout.h"

#include <algorithm>

#include "compiler/passes/match.h"
#include "compiler/passes/passes.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"
#include "ir/rewrite.h"

namespace pippin::passes {
namespace {

// Back ends have little above this rank, so arithmetic is not moved there.
constexpr int kMaxUsefulRank = 5;

// But for a cast to f64: a delegate can end with that, and cannot move f64 elements afterwards.
bool is_elementwise(Node node) {
  if (const auto* cast = node.as<Cast>()) return cast->to != DType::kF64;
  return node.as<Unary>() || node.as<Binary>() || node.as<Select>();
}

// An input that is a T of the result's size and that only `node` uses, so that sinking it past the
// node adds no work.
template <OpStruct T>
Value sinkable_input(Node node) {
  const Values& inputs = node.inputs();
  for (const Value input : inputs) {
    if (made_by<T>(input) && input.shape() == node.result().shape() &&
        input.use_count() == std::count(inputs.begin(), inputs.end(), input)) {
      return input;
    }
  }
  return {};
}

// The shape in which a constant that varies along at most one axis of `to` does the same to `from`,
// of which `to` is a reshape.
std::optional<Ints> shape_before_reshape(const Tensor& constant, const Shape& from,
                                         const Shape& to) {
  if (!broadcasts_to(constant.shape(), to)) return std::nullopt;
  if (constant.size() == 1) return Ints();
  const Ints& shape = constant.shape();
  const auto varying = std::find(shape.begin(), shape.end(), constant.size());
  if (varying == shape.end() || constant.size() == 0) return std::nullopt;
  const Dim inner =
      to.from(to.rank() - static_cast<int>(shape.end() - varying) + 1).element_count();
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] == constant.size() && from.from(axis + 1).element_count() == inner) {
      return Shape(from.rank() - axis, 1).with(0, constant.size()).to_ints();
    }
  }
  return std::nullopt;
}

// The same for a transpose by `perm`, if that need not move the constant's elements.
std::optional<Ints> shape_before_transpose(const Tensor& constant, const Ints& perm) {
  if (constant.size() == 1) return Ints();
  if (!contains(constant.shape(), constant.size())) return std::nullopt;
  Ints shape = constant.shape();
  shape.insert(shape.begin(), perm.size() - shape.size(), 1);
  return permuted(shape, inverse_permutation(perm));
}

// Rebuilds an element-wise node on what its inputs were before the layout op that makes `moved`.
// Each must come from the same op, or be a constant for which `constant_shape` has a shape.
template <class ConstantShape>
Replacement sink_past_elementwise(Node node, Value moved, Builder& b,
                                  ConstantShape constant_shape) {
  const Node layout = moved.producer();
  for (const Value input : node.inputs()) {
    if (!broadcasts_to(input.shape(), moved.shape())) return kKeep;
    const bool movable = input.constant()
                             ? constant_shape(*input.constant()).has_value()
                             : input.producer().op() == layout.op() &&
                                   (layout.as<Transpose>() ||
                                    input.producer().input(0).shape() == layout.input(0).shape());
    if (!movable) return kKeep;
  }
  Values inputs;
  for (const Value input : node.inputs()) {
    const Tensor* constant = input.constant();
    inputs.push_back(constant ? b.constant(constant->reshaped(*constant_shape(*constant)))
                              : input.producer().input(0));
  }
  const Value result = b.add(node.op(), inputs);
  name_after(b, moved);
  return b.add(layout.op(), result);
}

// Element-wise ops between dequantizes and a quantize. A layout op on their codes passes all of
// them or none, so that it never comes between a pair and what the pair is for.
class QuantizedArithmetic {
 public:
  // Whether `value` is such ops, on codes that all come from one T, and on constants.
  template <OpStruct T>
  bool find(Value value) {
    return is_elementwise(value.producer()) && find_layout<T>(value, 0) &&
           layout_.input(0).rank() <= kMaxUsefulRank && value.shape() == layout_.result().shape() &&
           can_move(value, 0);
  }
  Node layout() const { return layout_; }

  // The same arithmetic on the codes as they were before the layout op.
  Value rebuild(Value value, Builder& b) const {
    if (const Tensor* constant = value.constant()) {
      return b.constant(constant->reshaped(*shape_before(*constant)));
    }
    Values inputs = value.producer().inputs();
    if (const Value codes = codes_of(value)) {
      inputs[0] = codes.constant() ? rebuild(codes, b) : codes.producer().input(0);
    } else {
      for (Value& input : inputs) input = rebuild(input, b);
    }
    name_after(b, value);
    return b.add(value.producer().op(), inputs);
  }

 private:
  static constexpr int kMostOps = 3;

  static bool is_part(Value value, int depth) {
    return depth < kMostOps && if_unshared(value) && is_elementwise(value.producer());
  }

  template <OpStruct T>
  bool find_layout(Value value, int depth) {
    if (const Value codes = if_unshared(codes_of(if_unshared(value))); made_by<T>(codes)) {
      layout_ = codes.producer();
      return true;
    }
    return is_part(value, depth) &&
           std::ranges::any_of(value.producer().inputs(),
                               [&](Value input) { return find_layout<T>(input, depth + 1); });
  }

  std::optional<Ints> shape_before(const Tensor& constant) const {
    if (!broadcasts_to(constant.shape(), layout_.result().shape())) return std::nullopt;
    if (const auto* op = layout_.as<Transpose>()) return shape_before_transpose(constant, op->perm);
    return shape_before_reshape(constant, layout_.input(0).shape(), layout_.result().shape());
  }

  bool can_move(Value value, int depth) const {
    if (const Tensor* constant = value.constant()) return shape_before(*constant).has_value();
    if (const Value codes = codes_of(value)) {
      return codes.constant() ? can_move(codes, depth)
                              : codes.producer().op() == layout_.op() &&
                                    codes.producer().input(0).shape() == layout_.input(0).shape();
    }
    return is_part(value, depth) &&
           std::ranges::all_of(value.producer().inputs(),
                               [&](Value input) { return can_move(input, depth + 1); });
  }

  Node layout_;
};

template <OpStruct T>
Replacement sink_past_quantized(Node quantize, Builder& b) {
  const auto [x, scale, zero] = quantize.inputs<3>();
  QuantizedArithmetic arithmetic;
  if (!arithmetic.find<T>(x)) return kKeep;
  const Value moved = arithmetic.rebuild(x, b);
  name_after(b, quantize.result());
  const Value codes = b.add(Quantize{}, moved, scale, zero);
  name_after(b, arithmetic.layout().result());
  return b.add(arithmetic.layout().op(), codes);
}

// Linear takes any number of leading axes, so they need not be flattened for it.
Replacement unflatten_linear(Value y, const Shape& shape, Builder& b) {
  const Value x = input_of<Reshape>(input_of<Linear>(if_unshared(y)));
  if (!x || x.rank() == 0 || x.rank() > kMaxUsefulRank ||
      x.dim(-1) != input_of<Linear>(y).dim(-1) ||
      x.shape().with(x.rank() - 1, y.dim(-1)) != shape) {
    return kKeep;
  }
  name_after(b, y);
  return b.add(y.producer().op(), x, y.producer().input(1), y.producer().input(2));
}

Replacement simplify_reshape(Node node, Builder& b) {
  if (quantizes_per_tensor(node)) return sink_past_quantized<Reshape>(node, b);
  if (const auto* op = node.as<Reshape>()) {
    const Value x = node.input(0);
    if (x.shape() == op->shape) return x;
    if (const Value original = input_of<Reshape>(x)) return b.reshape(original, op->shape);
    return unflatten_linear(x, op->shape, b);
  }
  const Value moved = is_elementwise(node) ? sinkable_input<Reshape>(node) : Value();
  if (!moved || input_of<Reshape>(moved).rank() > kMaxUsefulRank) return kKeep;
  return sink_past_elementwise(node, moved, b, [&](const Tensor& constant) {
    return shape_before_reshape(constant, input_of<Reshape>(moved).shape(), moved.shape());
  });
}

// For ops that name axes: `op` is the node's op as it must be before the transpose of input 0.
Replacement sink_transpose(Node node, const Op& op, Builder& b) {
  Values inputs = node.inputs();
  for (Value& input : inputs) {
    if (input.rank() > 0) input = input_of<Transpose>(input);
  }
  const Value result = b.add(op, inputs);
  name_after(b, node.input(0));
  return b.add(node.input(0).producer().op(), result);
}

Replacement simplify_transpose(Node node, Builder& b) {
  if (quantizes_per_tensor(node)) return sink_past_quantized<Transpose>(node, b);
  if (is_elementwise(node)) {
    const Value moved = sinkable_input<Transpose>(node);
    if (!moved || moved.rank() > kMaxUsefulRank) return kKeep;
    return sink_past_elementwise(node, moved, b, [&](const Tensor& constant) {
      return shape_before_transpose(constant, made_by<Transpose>(moved)->perm);
    });
  }
  if (node.inputs().empty()) return kKeep;
  const Value x = node.input(0);
  const Transpose* inner = made_by<Transpose>(x);
  if (const auto* outer = node.as<Transpose>()) {
    if (inner) return b.transpose(input_of<Transpose>(x), permuted(inner->perm, outer->perm));
    return outer->perm == axis_range(0, x.rank()) ? x : kKeep;
  }
  if (!inner || x.rank() == 0 || x.rank() > kMaxUsefulRank) return kKeep;

  if (const auto* reduce = node.as<Reduce>(); reduce && reduce->keep_dims) {
    Ints axes = permuted(inner->perm, reduce->axes);
    std::sort(axes.begin(), axes.end());
    return sink_transpose(node, Reduce{reduce->kind, axes, true}, b);
  }
  if (const auto* pad = node.as<Pad>(); pad && pad->mode == PadMode::kConstant && if_unshared(x)) {
    const Ints back = inverse_permutation(inner->perm);
    return sink_transpose(node, Pad{permuted(pad->before, back), permuted(pad->after, back)}, b);
  }
  if (const auto* concat = node.as<Concat>()) {
    for (const Value part : node.inputs()) {
      if (!if_unshared(part) || part.producer().op() != x.producer().op()) return kKeep;
    }
    return sink_transpose(node, Concat{static_cast<int>(inner->perm[concat->axis])}, b);
  }
  return kKeep;
}

}  // namespace

bool simplify_reshapes(Graph& graph) { return rewrite_each(graph, simplify_reshape); }

bool simplify_transposes(Graph& graph) { return rewrite_each(graph, simplify_transpose); }

bool reshape_trivial_transposes(Graph& graph) {
  return rewrite<Transpose>(graph, [](const Transpose& op, Node node, Builder& b) {
    const Value x = node.input(0);
    Ints moved = op.perm;
    std::erase_if(moved, [&](int axis) { return x.dim(axis) == 1; });
    return std::is_sorted(moved.begin(), moved.end()) ? b.reshape(x, node.result().shape()) : kKeep;
  });
}

}  // namespace pippin::passes
