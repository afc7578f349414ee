#include "runtime/cpu/integer/output.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/quantize.h"

namespace pippin::cpu {

std::optional<Quantizer> Quantizer::after(Planner& planner, Value value) {
  if (value.dtype() != DType::kF32) return std::nullopt;
  Quantizer found;
  Node node = planner.sole_consumer(value);
  while (node && node.as<Unary>() && append_links(planner, node, value, found.links)) {
    found.nodes.push_back(node);
    value = node.result();
    node = planner.sole_consumer(value);
  }
  if (!node || !node.as<Quantize>()) return std::nullopt;
  const std::optional<FixedCoding> fixed = fixed_coding(node.input(1), node.input(2));
  if (!fixed) return std::nullopt;
  found.nodes.push_back(node);

  Coding& coding = found.coding;
  coding = {.scale = fixed->scale,
            .zero = fixed->zero,
            .of_nan = static_cast<float>(-lowest_value(node.result().dtype()))};
  const Link last = found.links.empty() ? Link() : found.links.back();
  const auto code_of = [&](float bound) {
    return std::clamp(std::nearbyint(bound / coding.scale) + coding.zero, 0.0f, 255.0f);
  };
  if (last.unary == planner.kernels().unary(UnaryKind::kClamp) && last.alpha <= last.beta) {
    coding.low = code_of(last.alpha);
    coding.high = code_of(last.beta);
    found.links.pop_back();
  }
  return found;
}

View Quantizer::take_over(Planner& planner, const Ints& order, Step& step) const {
  for (const Node node : nodes) {
    planner.absorb(node);
    step.kernel += " + " + std::string(node.op().name());
  }
  const Value result = nodes.back().result();
  const View codes = planner.allocate(DType::kU8, sizes_of(result), order);
  bind_codes(planner, result, codes);
  return codes;
}

LayerOutput::LayerOutput(Planner& planner, Node node, const Ints& order, const View& bias,
                         Step& step)
    : kernels_(planner.kernels().integer) {
  const std::optional<Quantizer> quantizer = Quantizer::after(planner, node.result());
  if (!quantizer) {
    floats_.emplace(planner, node, order, Epilogue::InRegisters::kAddAndClamp, bias, step);
    return;
  }
  links_ = quantizer->links;
  coding_ = quantizer->coding;
  codes_ = step.use(quantizer->take_over(planner, order, step));
  bias_ = step.use(bias);
  columns_ = sizes_of(node.result())[order.back()];
}

CodeBlock LayerOutput::codes_at(const Frame& frame, int64_t row, int64_t column, int64_t rows,
                                int64_t columns) const {
  return {frame.at<uint8_t>(codes_) + row * columns_ + column, columns_, rows, columns};
}

void LayerOutput::write(const Frame& frame, const Sums& sums, const SumScales& scales, int64_t row,
                        int64_t column) const {
  const Finish added = finish(frame, row, column);
  if (!floats_ && links_.empty() && scales.input_stride == 0) {
    return kernels_->requantize(sums, scales, added.bias, coding_,
                                codes_at(frame, row, column, sums.rows, sums.columns));
  }
  const Block floats = room_for(frame, row, column,
                                {reinterpret_cast<float*>(sums.data),
                                 round_up(sums.columns, kernels_->lanes), sums.rows, sums.columns});
  kernels_->scale_sums(sums, scales, added, floats);
  complete(frame, floats, row, column);
}

Block LayerOutput::room_for(const Frame& frame, int64_t row, int64_t column,
                            const Block& scratch) const {
  if (!floats_) return scratch;
  const Block rows = floats_->output(frame, row, scratch.rows);
  return {rows.data + column, rows.stride, scratch.rows, scratch.columns};
}

Finish LayerOutput::finish(const Frame& frame, int64_t row, int64_t column) const {
  return (floats_ ? floats_->finish(frame) : Finish{.bias = frame.at(bias_)}).at(row, column);
}

void LayerOutput::complete(const Frame& frame, const Block& floats, int64_t row,
                           int64_t column) const {
  if (floats_) return floats_->apply(frame, floats, row, column);
  for (const Link& link : links_) link.apply(floats.as_rows(), {}, floats);
  kernels_->quantize(floats.as_rows(), coding_,
                     codes_at(frame, row, column, floats.rows, floats.columns));
}

}  // namespace pippin::cpu
