// Steps that make codes without a weight: quantizing, adding and multiplying, joining, and means.
#include <algorithm>
#include <cmath>

#include "eval/evaluate.h"
#include "ir/ops/layout.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"
#include "ir/ops/window.h"
#include "runtime/cpu/integer/byte_blocks.h"
#include "runtime/cpu/integer/output.h"
#include "runtime/cpu/integer/rules.h"

namespace pippin::cpu {
namespace {

// Floats change their order much faster than bytes do, so that is done first.
Ints order_for_codes(Planner& planner, Node node) {
  const Node next = planner.last_consumer(node.result());
  const Node layer = next && next.as<Dequantize>() ? planner.last_consumer(next.result()) : Node();
  const int rank = node.result().rank();
  if (layer && layer.as<Conv>() && rank == layer.result().rank()) return channels_last(rank);
  return planner.view(node.input(0)).order();
}

bool plan_quantize_floats(Planner& planner, const Quantize&, Node node) {
  const auto [x, scale, zero] = node.inputs<3>();
  const bool by_row = x.rank() > 0 && scale.shape().element_count() != 1;
  const bool fits = by_row
                        ? scale.shape() == x.shape().with(x.rank() - 1, 1) &&
                              (zero.shape() == scale.shape() || zero.shape().element_count() == 1)
                        : zero.shape().element_count() == 1;
  if (!planner.kernels().integer || x.dtype() != DType::kF32 || size_of(zero.dtype()) != 1 ||
      !fits) {
    return false;
  }
  const Ints order = by_row ? axis_range(0, x.rank()) : order_for_codes(planner, node);
  const View floats = planner.dense(x, order);
  const View codes = planner.allocate(DType::kU8, floats.shape, order);
  bind_codes(planner, node.result(), codes);

  Step step{.kernel = "quantize", .flops = codes.size()};
  const InputCoding given = input_coding(planner, {.scale = scale, .zero = zero}, step);
  const int64_t size = codes.size(), columns = by_row ? codes.shape.back() : 1;
  const int64_t tasks = planner.tasks(size / columns, size / 3);
  step.run = [=, kernel = planner.kernels().integer->quantize, in = step.use(floats),
              out = step.use(codes)](const Frame& frame) {
    frame.split(size / columns, tasks, [&](int64_t begin, int64_t end, int) {
      const int64_t count = by_row ? columns : end - begin;
      for (int64_t row = begin; row < (by_row ? end : begin + 1); ++row) {
        const Coding coding{.scale = *given.scale(frame, row),
                            .zero = static_cast<float>(given.zero(frame, row)),
                            .of_nan = given.is_signed ? 128.0f : 0.0f};
        kernel({frame.at(in) + row * columns}, coding,
               {frame.at<uint8_t>(out) + row * columns, 0, 1, count});
      }
    });
  };
  planner.add(std::move(step));
  return true;
}

std::optional<FixedCoding> fixed_coding_of(Planner& planner, Value value) {
  const Coded* coded = find_dequantized(planner, value);
  return coded ? fixed_coding(coded->scale, coded->zero) : std::nullopt;
}

Combination combination_for(BinaryKind kind, FixedCoding a, FixedCoding b, const Coding& out) {
  if (kind == BinaryKind::kMul) {
    const double both = double{a.scale} * b.scale / out.scale;
    return {.by_a = static_cast<float>(-both * b.zero),
            .by_b = static_cast<float>(-both * a.zero),
            .by_both = static_cast<float>(both),
            .constant = static_cast<float>(both * a.zero * b.zero + out.zero)};
  }
  const float by_a = a.scale / out.scale;
  const float by_b = (kind == BinaryKind::kSub ? -b.scale : b.scale) / out.scale;
  return {.by_a = by_a, .by_b = by_b, .constant = out.zero - by_a * a.zero - by_b * b.zero};
}

// The terms are rounded as floats and then cancel, so each must be far below 2^24 steps.
bool is_precise(const Combination& by) {
  constexpr float kMostSteps = 1 << 16;
  return (std::abs(by.by_a) + std::abs(by.by_b) + by.by_both * 255) * 255 < kMostSteps;
}

bool plan_combine(Planner& planner, const Binary& op, Node node) {
  if (op.kind != BinaryKind::kAdd && op.kind != BinaryKind::kSub && op.kind != BinaryKind::kMul) {
    return false;
  }
  const auto [a, b] = node.inputs<2>();
  if (!find_coded(planner, a) && !find_coded(planner, b)) return false;
  const std::optional<Quantizer> quantizer = Quantizer::after(planner, node.result());
  if (!quantizer || !quantizer->links.empty()) return false;
  const std::optional<FixedCoding> of_a = fixed_coding_of(planner, a);
  const std::optional<FixedCoding> of_b = fixed_coding_of(planner, b);
  if (!of_a || !of_b) return false;
  const Combination by = combination_for(op.kind, *of_a, *of_b, quantizer->coding);

  // The order is that of an operand that is whole. The other may repeat, but not along a row.
  const Ints shape = sizes_of(node.result());
  const View& whole = find_coded(planner, sizes_of(a) == shape ? a : b)->codes;
  if (whole.shape != shape || !is_precise(by)) return false;
  const Ints order = whole.order();
  const View layout = View::dense(0, DType::kU8, shape, order);
  const auto fits = [&](const View& codes) {
    return have_adjacent_columns({layout, codes.broadcast(shape)});
  };
  for (const Value operand : {a, b}) {
    if (sizes_of(operand) != shape && !fits(find_coded(planner, operand)->codes)) return false;
  }
  const auto codes_of = [&](Value operand) {
    const View codes = plain_codes(planner, operand);
    return fits(codes) ? codes.broadcast(shape) : planner.dense(codes.broadcast(shape), order);
  };

  Step step{.kernel = "integer " + std::string(node.op().name())};
  const View first = codes_of(a), second = codes_of(b);
  const View result = quantizer->take_over(planner, order, step);
  run_byte_blocks(planner, {result, first, second}, step,
                  [by, coding = quantizer->coding,
                   kernel = planner.kernels().integer->combine](const ByteBlock& block) {
                    kernel(block.rows<CodeRows, uint8_t>(1), block.rows<CodeRows, uint8_t>(2), by,
                           coding, block.result<CodeBlock, uint8_t>());
                  });
  step.allow_in_place(result, first);
  step.allow_in_place(result, second);
  planner.add(std::move(step));
  return true;
}

// Each part goes to its place through a table, which also changes its scale.
bool plan_concat_codes(Planner& planner, const Concat& op, Node node) {
  std::vector<const Coded*> parts;
  for (const Value input : node.inputs()) {
    parts.push_back(find_coded(planner, input));
    if (!parts.back() || !parts.back()->table.defined()) return false;
  }
  const std::optional<Quantizer> quantizer = Quantizer::after(planner, node.result());
  if (!quantizer) return false;
  const auto size = [](const Coded* part) { return part->codes.size(); };
  Step unused;
  const View whole =
      quantizer->take_over(planner, std::ranges::max(parts, {}, size)->codes.order(), unused);
  int64_t start = 0;
  for (const Coded* part : parts) {
    Tensor table = part->table;
    for (const Node next : quantizer->nodes) {
      Tensors operands = {table};
      for (size_t i = 1; i < next.inputs().size(); ++i) {
        operands.push_back(next.inputs()[i].constant()->reshaped({}));
      }
      table = eval::evaluate(next.op(), operands)[0];
    }
    const int64_t length = part->codes.shape[op.axis];
    add_look_up(planner, part->codes, as_codes(table), whole.sliced(op.axis, start, length));
    start += length;
  }
  return true;
}

// The mean of each channel of an image, as floats.
bool plan_mean_of_codes(Planner& planner, const Reduce& op, Node node) {
  constexpr int64_t kMostPixels = 1 << 23;  // Their codes add up within 31 bits.
  const Value x = node.input(0);
  const Coded* coded = find_dequantized(planner, x);
  if (op.kind != ReduceKind::kMean || !coded || has_scale_by_row(*coded) || x.rank() < 3 ||
      op.axes != axis_range(2, x.rank()) || !coded->codes.is_dense(channels_last(x.rank()))) {
    return false;
  }
  const int64_t batch = x.dim(0).value(), channels = x.dim(1).value();
  const int64_t pixels = coded->codes.size() / (batch * channels);
  if (pixels > kMostPixels) return false;
  const View codes = planner.dense(plain_codes(planner, x), channels_last(x.rank()));

  // Each thread adds up the pixels that it made.
  const int64_t tasks = planner.tasks(planner.threads(), codes.size() / 8);
  const int64_t parts = ceil_div(tasks, batch);
  Step step{.kernel = "integer reduce_mean", .flops = codes.size()};
  const InputCoding coding = input_coding(planner, *coded, step);
  step.run = [=, kernel = planner.kernels().integer->sum_columns, in = step.use(codes),
              partial = step.use(planner.allocate(DType::kI32, {batch, parts, channels})),
              out = step.use(planner.dense_result(
                  node.result(), axis_range(0, node.result().rank())))](const Frame& frame) {
    int32_t* sums = frame.at<int32_t>(partial);
    frame.split(batch * parts, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t first = pixels * unit / parts, count = pixels * (unit + 1) / parts - first;
        kernel({frame.at<uint8_t>(in) + first * channels, channels}, count, channels,
               sums + unit * channels);
      }
    });
    const float scale = *coding.scale(frame) / static_cast<float>(pixels);
    const int64_t of_zeros = pixels * coding.zero(frame);
    float* mean = frame.at(out);
    for (int64_t image = 0; image < batch; ++image, sums += parts * channels) {
      for (int64_t c = 0; c < channels; ++c) {
        int64_t sum = -of_zeros;
        for (int64_t part = 0; part < parts; ++part) sum += sums[part * channels + c];
        *mean++ = static_cast<float>(sum) * scale;
      }
    }
  };
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_code_arithmetic_rules(RuleTable& rules) {
  rules.add(plan_quantize_floats);
  rules.add(plan_combine);
  rules.add(plan_concat_codes);
  rules.add(plan_mean_of_codes);
}

}  // namespace pippin::cpu
