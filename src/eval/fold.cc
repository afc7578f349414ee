#include "eval/fold.h"

#include <algorithm>

#include "base/mapped_pages.h"
#include "base/require.h"
#include "eval/evaluate.h"
#include "eval/fold_dims.h"
#include "eval/packed_codes.h"
#include "ir/ops/control.h"
#include "ir/ops/core.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/index.h"
#include "ir/ops/layout.h"
#include "ir/ops/quantize.h"
#include "ir/ops/random.h"
#include "ir/ops/trim_rank.h"
#include "ir/rewrite.h"

namespace pippin::eval {
namespace {

// Up to this many elements, a tensor is cheap to compute and to store whatever it is made from.
constexpr int64_t kSmall = 1 << 16;

bool is_empty(const TensorType& type) {
  return type.shape.is_static() && type.shape.element_count() == 0;
}

bool is_lossless(DType from, DType to) {
  return is_float(from) && is_float(to) && size_of(from) < size_of(to);
}

Values take_branch(const If& op, const Values& inputs, Builder& b) {
  const auto then_end = inputs.begin() + 1 + std::ssize(op.then_region->inputs());
  Bindings bindings;
  return inputs[0].constant()->at(0) != 0
             ? inline_graph(b, *op.then_region, {inputs.begin() + 1, then_end}, bindings)
             : inline_graph(b, *op.else_region, {then_end, inputs.end()}, bindings);
}

// A kernel would leave its unpacked copy with the tensor.
Tensors unpacked(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.packed_bits()) tensor = tensor.clone();
  }
  return tensors;
}

// Packed codes that are only moved about stay packed.
int packed_bits_of_result(const Op& op, const Tensors& operands) {
  if (operands.empty()) return 0;
  const int bits = operands[0].packed_bits();
  if (operands[0].dtype() != operands[0].stored_dtype()) return 0;
  if (op.as<Transpose>() || op.as<Slice>() || op.as<Gather>()) return bits;
  const auto alike = [&](const Tensor& part) {
    return part.packed_bits() == bits && part.stored_dtype() == part.dtype();
  };
  return op.as<Concat>() && std::ranges::all_of(operands, alike) ? bits : 0;
}

// A source may keep a weight as floats, with the quantize that gives its 4-bit codes.
Tensor narrowest_codes(const Tensor& codes) {
  const bool is_weight = codes.rank() > 1 && size_of(codes.dtype()) == 1;
  return is_weight ? packed_if_possible(codes, 4) : codes;
}

std::optional<Tensors> evaluate_constants(const Op& op, const Values& inputs, const Types& results,
                                          bool small_only) {
  const bool binds = op.info().binds_dims;
  if (op.as<Dequantize>() || op.as<Depalettize>() || op.as<BindDims>() || op.as<If>() ||
      op.as<Loop>() || op.as<Random>() || (!binds && !op.symbols().empty())) {
    return std::nullopt;
  }
  Tensors operands;
  int64_t read = 0;
  for (const Value input : inputs) {
    operands.push_back(*input.constant());
    read += operands.back().size();
  }
  // These two touch no element.
  if (op.as<Reshape>()) return Tensors{operands[0].reshaped(results[0].shape.to_ints())};
  if (const Cast* cast = op.as<Cast>(); cast && is_lossless(operands[0].dtype(), cast->to)) {
    return Tensors{operands[0].widened(cast->to)};
  }
  int64_t written = 0;
  for (const TensorType& type : results) {
    if (type.shape.is_static()) written += element_count(type.shape.to_ints());
  }
  const bool worthwhile =
      small_only ? std::max(read, written) <= kSmall : written <= std::max(kSmall, 2 * read);
  if (!worthwhile) return std::nullopt;
  Tensors folded = evaluate(op, unpacked(operands));
  for (const Tensor& operand : operands) release_mapped_pages(operand);
  if (const int bits = packed_bits_of_result(op, operands)) folded[0] = folded[0].packed(bits);
  if (op.as<Quantize>()) folded[0] = narrowest_codes(folded[0]);
  return folded;
}

std::optional<Values> fold_op(const Op& op, const Values& inputs, Builder& b, bool small_only) {
  if (op.as<Input>() || op.as<Constant>()) return std::nullopt;
  Types input_types;
  bool all_constant = true;
  bool all_known = true;
  for (const Value input : inputs) {
    input_types.push_back(input.type());
    all_constant &= input.constant() != nullptr;
    all_known &= input.constant() || input.producer().as<DimTensor>();
  }
  const Types results = op.infer(input_types);
  if (const If* branch = op.as<If>(); branch && inputs[0].constant()) {
    return take_branch(*branch, inputs, b);
  }
  if (op.as<TrimRank>()) {
    const Tensor* rank = inputs[1].constant();
    if (!rank) return std::nullopt;
    return Values{b.reshape(inputs[0], TrimRank::trimmed(inputs[0].shape(), rank->to_ints()[0]))};
  }

  std::optional<Tensors> tensors;
  if (!results.empty() && std::all_of(results.begin(), results.end(), is_empty)) {
    tensors.emplace();
    for (const TensorType& type : results) {
      tensors->push_back(Tensor::empty(type.dtype, type.shape.to_ints()));
    }
  } else if (all_known) {
    try {
      if (all_constant) {
        tensors = evaluate_constants(op, inputs, results, small_only);
      } else if (results.size() == 1) {
        if (const auto value = fold_dims(op, inputs, results[0], b)) return Values{*value};
      }
    } catch (const Error&) {
      return std::nullopt;  // The node stays, and raises this error if it is ever run.
    }
  }
  if (!tensors) return std::nullopt;
  Values constants;
  for (const Tensor& tensor : *tensors) constants.push_back(b.constant(tensor));
  return constants;
}

}  // namespace

std::optional<Values> fold(const Op& op, const Values& inputs, Builder& builder) {
  return fold_op(op, inputs, builder, false);
}

std::optional<Values> fold_small(const Op& op, const Values& inputs, Builder& builder) {
  return fold_op(op, inputs, builder, true);
}

Graph specialize(const Graph& graph, Bindings bindings, Folder folder) {
  Graph copy;
  Builder b(copy, folder);
  Values arguments;
  for (const auto& [name, input] : graph.inputs()) {
    arguments.push_back(b.input(name, {input.dtype(), input.shape().substitute(bindings)}));
  }
  const Values results = inline_graph(b, graph, arguments, bindings);
  for (size_t i = 0; i < results.size(); ++i) b.output(graph.outputs()[i].name, results[i]);
  copy.remove_dead_nodes();
  return copy;
}

}  // namespace pippin::eval
