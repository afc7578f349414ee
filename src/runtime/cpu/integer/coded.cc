#include "runtime/cpu/integer/coded.h"

#include <cmath>
#include <cstring>

#include "eval/evaluate.h"
#include "ir/ops/layout.h"
#include "ir/ops/quantize.h"
#include "runtime/cpu/integer/byte_blocks.h"
#include "runtime/cpu/integer/kernels/integer_kernels.h"
#include "runtime/cpu/integer/rules.h"
#include "runtime/cpu/steps/copy.h"

namespace pippin::cpu {
namespace {

constexpr int64_t kCodes = 256;

bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

// The table whose entry for each code has the bits of code ^ flip.
Tensor byte_table(DType dtype, int flip) {
  Tensor table = Tensor::empty(dtype, {kCodes});
  for (int code = 0; code < kCodes; ++code) table.mutable_bytes()[code] = std::byte(code ^ flip);
  return table;
}

Tensor integers_of_codes(DType dtype) { return byte_table(dtype, dtype == DType::kI8 ? 128 : 0); }

bool keeps_bits(const Tensor& table) { return identical(table, byte_table(table.dtype(), 0)); }

View with_dtype(View view, DType dtype) {
  view.dtype = dtype;
  return view;
}

View looked_up(Planner& planner, const View& codes, const Tensor& table) {
  if (keeps_bits(table)) return with_dtype(codes, table.dtype());
  const View result = planner.allocate(table.dtype(), codes.shape, codes.order());
  add_look_up(planner, codes, table, result);
  return result;
}

// A constant of one element, as a scalar.
Tensor single_constant(Planner& planner, Value value) {
  if (!planner.constants().contains(value) || element_count(sizes_of(value)) != 1) return {};
  return planner.constants().evaluate(value).reshaped({});
}

Coded scaled_codes(Planner& planner, const View& codes, const Tensor& integers, Value scale,
                   Value zero) {
  const Tensors operands = {integers, single_constant(planner, scale),
                            single_constant(planner, zero)};
  const bool is_known = operands[1].defined() && operands[2].defined();
  return {codes, is_known ? eval::evaluate(Dequantize{}, operands)[0] : Tensor(), integers, scale,
          zero};
}

bool is_by_row(Value parameter, Value x) {
  return x.rank() > 0 && parameter.shape() == x.shape().with(x.rank() - 1, 1);
}

std::optional<Coded> dequantized(Planner& planner, Node node) {
  const auto* op = node.as<Dequantize>();
  if (!op || !op->block.empty() || !planner.kernels().integer) return std::nullopt;
  const auto [x, scale, zero] = node.inputs<3>();
  const bool is_single = scale.shape().element_count() == 1 && zero.shape().element_count() == 1;
  const bool has_rows =
      is_by_row(scale, x) && (is_by_row(zero, x) || zero.shape().element_count() == 1);
  if (!is_byte(x.dtype()) || zero.dtype() != x.dtype() || scale.dtype() != DType::kF32 ||
      !(is_single || has_rows)) {
    return std::nullopt;
  }
  const Coded* source = find_coded(planner, x);
  return source ? scaled_codes(planner, source->codes, source->table, scale, zero)
                : scaled_codes(planner, with_dtype(planner.view(x), DType::kU8),
                               byte_table(x.dtype(), 0), scale, zero);
}

bool plan_dequantize_codes(Planner& planner, const Dequantize&, Node node) {
  const std::optional<Coded> coded = dequantized(planner, node);
  if (coded) planner.coded().by_value.emplace(node.result().id(), *coded);
  return coded.has_value();
}

// An op whose operands are single constants, or are all decided by the same codes.
template <class T>
bool plan_table(Planner& planner, const T& op, Node node) {
  const Value result = node.result();
  if (result.dtype() != DType::kF32 && !is_byte(result.dtype())) return false;
  if constexpr (std::is_same_v<T, Binary>) {
    // Other integer arithmetic could fail on a code that never occurs.
    const bool clamps = op.kind == BinaryKind::kMin || op.kind == BinaryKind::kMax;
    if (!clamps && result.dtype() != DType::kF32) return false;
  }
  View codes;
  for (const Value input : node.inputs()) {
    if (planner.constants().contains(input)) continue;
    const Coded* coded = find_coded(planner, input);
    if (!coded || !coded->table.defined() || (codes.defined() && codes != coded->codes))
      return false;
    codes = coded->codes;
  }
  if (!codes.defined() || codes.shape != sizes_of(result)) return false;
  Tensors operands;
  for (const Value input : node.inputs()) {
    const bool is_constant = planner.constants().contains(input);
    operands.push_back(is_constant ? single_constant(planner, input)
                                   : find_coded(planner, input)->table);
    if (!operands.back().defined()) return false;
  }
  planner.coded().by_value.emplace(result.id(), Coded{codes, eval::evaluate(op, operands)[0]});
  return true;
}

template <class Move>
bool move_codes(Planner& planner, Node node, const Move& move) {
  const Coded* source = find_coded(planner, node.input(0));
  if (!source || has_scale_by_row(*source)) return false;
  Coded moved = *source;
  moved.codes = move(source->codes);
  planner.coded().by_value.emplace(node.result().id(), std::move(moved));
  return true;
}

bool plan_reshape_codes(Planner& planner, const Reshape&, Node node) {
  return move_codes(planner, node, [&](const View& codes) {
    return planner.reshape(codes, sizes_of(node.result()));
  });
}

bool plan_transpose_codes(Planner& planner, const Transpose& op, Node node) {
  return move_codes(planner, node, [&](const View& codes) { return codes.transposed(op.perm); });
}

bool plan_slice_codes(Planner& planner, const Slice& op, Node node) {
  return move_codes(planner, node, [&](View codes) {
    for (int axis = 0; axis < codes.rank(); ++axis) {
      codes = codes.sliced(axis, op.starts[axis].value(), node.result().dim(axis).value(),
                           op.steps[axis]);
    }
    return codes;
  });
}

View dequantize_codes(Planner& planner, Value value, const Coded& coded) {
  const bool by_row = has_scale_by_row(coded);
  const View plain = plain_codes(planner, value);
  const Ints order = by_row ? axis_range(0, value.rank()) : plain.order();
  const View codes = planner.dense(plain, order);
  const View result = planner.allocate(DType::kF32, codes.shape, order);
  Step step{.kernel = "dequantize", .flops = codes.size()};
  const InputCoding coding = input_coding(planner, coded, step);
  const int64_t size = codes.size(), columns = by_row ? codes.shape.back() : 1;
  const int64_t tasks = planner.tasks(size / columns, size / 6);
  step.run = [=, kernel = planner.kernels().integer->dequantize, in = step.use(codes),
              out = step.use(result)](const Frame& frame) {
    frame.split(size / columns, tasks, [&](int64_t begin, int64_t end, int) {
      const int64_t count = by_row ? columns : end - begin;
      for (int64_t row = begin; row < (by_row ? end : begin + 1); ++row) {
        kernel({frame.at<uint8_t>(in) + row * columns}, *coding.scale(frame, row),
               static_cast<float>(coding.zero(frame, row)),
               {frame.at(out) + row * columns, 0, 1, count});
      }
    });
  };
  planner.add(std::move(step));
  return result;
}

View look_up_floats(Planner& planner, const Coded& coded) {
  const View codes = planner.dense(coded.codes, coded.codes.order());
  const View result = planner.allocate(DType::kF32, codes.shape, codes.order());
  const int64_t size = codes.size(), tasks = planner.tasks(size, size);
  Step step{.kernel = "look_up", .flops = size};
  step.run = [=, table = coded.table, in = step.use(codes),
              out = step.use(result)](const Frame& frame) {
    frame.split(size, tasks, [&](int64_t begin, int64_t end, int) {
      const float* entries = table.data<float>().data();
      const uint8_t* from = frame.at<uint8_t>(in);
      float* to = frame.at(out);
      for (int64_t i = begin; i < end; ++i) to[i] = entries[from[i]];
    });
  };
  planner.add(std::move(step));
  return result;
}

}  // namespace

const Coded* find_coded(Planner& planner, Value value) {
  const auto found = planner.coded().by_value.find(value.id());
  return found == planner.coded().by_value.end() ? nullptr : &found->second;
}

const Coded* find_dequantized(Planner& planner, Value value) {
  if (planner.constants().contains(value) && !find_coded(planner, value)) {
    plan_dequantize_codes(planner, {}, value.producer());
  }
  const Coded* coded = find_coded(planner, value);
  return coded && coded->scale ? coded : nullptr;
}

bool has_scale_by_row(const Coded& coded) {
  return coded.scale && coded.scale.shape().element_count() != 1;
}

View plain_codes(Planner& planner, Value value) {
  View& plain = planner.coded().plain_codes[value.id()];
  const Coded& coded = *find_coded(planner, value);
  if (!plain.defined()) plain = looked_up(planner, coded.codes, as_codes(coded.integers));
  return plain;
}

InputCoding input_coding(Planner& planner, const Coded& coded, Step& step) {
  const Ints shape = sizes_of(coded.scale);
  const bool by_row = has_scale_by_row(coded);
  View zeros = planner.dense(coded.zero);
  if (by_row && zeros.shape != shape) {
    zeros = planner.dense(planner.reshape(zeros, {}).broadcast(shape),
                          axis_range(0, coded.scale.rank()));
  }
  return {step.use(planner.dense(coded.scale)), step.use(zeros), coded.zero.dtype() == DType::kI8,
          by_row};
}

std::optional<FixedCoding> fixed_coding(Value scale, Value zero) {
  const Tensor *scales = scale.constant(), *zeros = zero.constant();
  if (!scales || !zeros || scales->size() != 1 || zeros->size() != 1 ||
      scale.dtype() != DType::kF32 || !is_byte(zero.dtype())) {
    return std::nullopt;
  }
  // Ratios of two scales must be ordinary numbers too.
  const auto size = static_cast<float>(scales->at(0));
  if (!(1e-18f < size && size < 1e18f)) return std::nullopt;
  return FixedCoding{size, static_cast<float>(zeros->at(0) - lowest_value(zero.dtype()))};
}

void bind_codes(Planner& planner, Value value, const View& codes) {
  planner.coded().by_value.emplace(value.id(), Coded{codes, integers_of_codes(value.dtype())});
}

void bind_dequantized(Planner& planner, Value value, const View& codes, Value scale, Value zero) {
  planner.coded().by_value.emplace(
      value.id(), scaled_codes(planner, codes, integers_of_codes(zero.dtype()), scale, zero));
}

View decode(Planner& planner, Value value) {
  const Coded& coded = *find_coded(planner, value);
  if (is_byte(value.dtype())) return looked_up(planner, coded.codes, coded.table);
  return coded.scale ? dequantize_codes(planner, value, coded) : look_up_floats(planner, coded);
}

void add_look_up(Planner& planner, const View& codes, const Tensor& table, const View& result) {
  const Ints order = result.order();
  const View source = have_adjacent_columns({result, codes}) ? codes : planner.dense(codes, order);
  const bool is_direct = have_adjacent_columns({result, source});
  const View target = is_direct ? result : planner.allocate(result.dtype, result.shape, order);
  Step step{.kernel = "look_up"};
  run_byte_blocks(planner, {target, source}, step,
                  [table, kernel = planner.kernels().integer->look_up](const ByteBlock& block) {
                    kernel(block.rows<CodeRows, uint8_t>(1),
                           reinterpret_cast<const uint8_t*>(table.bytes()),
                           block.result<CodeBlock, uint8_t>());
                  });
  if (target.is_dense(order)) step.allow_in_place(target, source);
  planner.add(std::move(step));
  if (!is_direct) add_copy(planner, target, result);
}

Tensor as_codes(const Tensor& integers) {
  if (integers.dtype() == DType::kU8) return integers;
  Tensor codes = Tensor::empty(DType::kU8, integers.shape());
  for (int64_t i = 0; i < codes.size(); ++i) {
    codes.mutable_bytes()[i] = integers.bytes()[i] ^ std::byte{128};
  }
  return codes;
}

void add_coded_value_rules(RuleTable& rules) {
  rules.add(plan_dequantize_codes);
  rules.add(plan_table<Unary>);
  rules.add(plan_table<Binary>);
  rules.add(plan_table<Quantize>);
  rules.add(plan_reshape_codes);
  rules.add(plan_transpose_codes);
  rules.add(plan_slice_codes);
}

}  // namespace pippin::cpu
