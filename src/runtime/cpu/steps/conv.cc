// Convolutions as matrix products. Nothing is unfolded: an output pixel's row of the left operand
// is the segments of the padded, channels-last input that lie under its window.
#include <algorithm>

#include "runtime/cpu/steps/copy.h"
#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/lines.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

// As [batch, spatial..., channels].
View padded_input(Planner& planner, const Window& window, Value x, bool is_pointwise) {
  const Ints order = channels_last(x.rank());
  View source = planner.view(x);
  Ints before(x.rank()), after(x.rank());
  for (int axis = 2; axis < x.rank(); ++axis) {
    before[axis] = window.pads_before[axis - 2].value();
    after[axis] = window.pads_after[axis - 2].value();
  }
  if (before != Ints(x.rank()) || after != Ints(x.rank())) {
    const View zero = planner.constant(Tensor::full(DType::kF32, {}, 0));
    return padded(planner, source, order, before, after, zero).transposed(order);
  }
  return is_pointwise ? channels_last_view(planner, x) : planner.dense(x, order).transposed(order);
}

std::vector<Segment> window_segments(const View& input, const Window& window, const Ints& kernel,
                                     int64_t channels) {
  Walk taps{kernel, {}};
  for (int axis = 0; axis < window.rank(); ++axis) {
    taps.strides.push_back(kernel[axis] > 1 ? input.strides[axis + 1] * window.dilations[axis] : 0);
  }
  std::vector<Segment> segments;
  for (int64_t tap = 0, count = taps.count(); tap < count; ++tap) {
    const int64_t offset = taps.offset(tap);
    if (segments.empty() || segments.back().offset + segments.back().length != offset) {
      segments.push_back({offset, 0});
    }
    segments.back().length += channels;
  }
  return segments;
}

// Lets a two-dimensional convolution join a pipeline. A pointwise one can be fed by another stage.
LineStage as_line_stage(const Product& product, const Epilogue& epilogue, bool is_pointwise,
                        int64_t cycles) {
  const auto make_line = [=](const Frame& frame, const Line& line) {
    const int64_t width = line.out.rows, pieces = ceil_div(width, Gemm::kMaxRows);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t first = width * piece / pieces, count = width * (piece + 1) / pieces - first;
      const int64_t pixel = line.first_pixel + first;
      const float* rows[Gemm::kMaxRows];
      if (is_pointwise) {
        for (int64_t i = 0; i < count; ++i)
          rows[i] = line.inputs[0] + (first + i) * line.pixel_stride;
      } else {
        product.left_rows.addresses(frame.at(product.left.ref()), pixel, count, rows);
      }
      const Block out{line.out.data + first * line.out.stride, line.out.stride, count,
                      line.out.columns};
      product.gemm.multiply(rows, frame.at(product.packed.ref()), 0, product.gemm.panels().count,
                            out, epilogue.finish(frame).at(pixel, 0), line.scratch);
      epilogue.apply(frame, out, pixel, 0);
    }
  };
  const Ints& shape = product.left.shape;
  return {.input = is_pointwise ? product.left : View(),
          .window = {.in_size = shape[1], .out_size = shape[1]},
          .batch = shape[0],
          .width = shape[2],
          .output = epilogue.matrix(),
          .weight_bytes = product.packed.size() * 4,
          .scratch_floats = product.gemm.scratch_floats(Gemm::kMaxRows),
          .cycles = cycles,
          .make_line = make_line};
}

// Each run multiplies the weights by the gate, so they are held as plain floats.
PackedGemm pack_gated(Planner& planner, Value weight, Value gate,
                      const std::vector<Segment>& segments, const ProductShape& shape) {
  const Gemm gemm(planner.kernels(), segments, choose_gemm(planner.kernels(), shape));
  const View packed = pack_weight(planner, weight, gemm.panels(), {});
  return {gemm, scale_depth(planner, packed, gemm.panels(), planner.dense(gate))};
}

// If there is a `gate`, it scales the channels of `x`.
void add_conv(Planner& planner, const Conv& op, Node node, Value x, Value gate) {
  const Value weight = node.input(1), bias = node.input(2);
  const Ints kernel = kernel_shape(weight);
  const int64_t taps = element_count(kernel), channels = weight.dim(1).value();
  const View input = padded_input(planner, op.window, x, taps == 1);
  const std::vector<Segment> segments = window_segments(input, op.window, kernel, channels);
  const ProductShape shape{.batches = op.groups,
                           .rows = element_count(sizes_of(node.result())) / weight.dim(0).value(),
                           .depth = taps * channels,
                           .columns = weight.dim(0).value() / op.groups,
                           .row_stride = input.strides[x.rank() - 2] * op.window.strides.back(),
                           .segments = std::ssize(segments)};
  const auto [gemm, packed] =
      gate ? pack_gated(planner, weight, gate, segments, shape)
           : pack_for_gemm(planner, weight, {op.groups, false, taps}, segments, shape);

  View corners = input;  // Where each output pixel's window begins.
  for (int axis = 0; axis < op.window.rank(); ++axis) {
    corners =
        corners.sliced(axis + 1, 0, node.result().dim(axis + 2).value(), op.window.strides[axis]);
  }
  const Product product{gemm,
                        corners,
                        {{op.groups}, {channels}},
                        Walk::over(corners, 0, x.rank() - 1),
                        packed,
                        Walk::over(packed, 0, 1),
                        true};

  Step step{.kernel = taps == 1 ? "pointwise" : "conv"};
  const Epilogue epilogue(planner, node, channels_last(x.rank()),
                          Epilogue::InRegisters::kAddAndClamp, planner.dense(bias), step);
  run_product(planner, product, epilogue, step);
  if (x.rank() == 4 && op.groups == 1) {
    step.stage = std::make_shared<const LineStage>(
        as_line_stage(product, epilogue, taps == 1, step.flops / (4 * planner.kernels().lanes)));
  }
  planner.add(std::move(step));
}

bool plan_conv(Planner& planner, const Conv& op, Node node) {
  if (!is_held_as_f32(node.result())) return false;
  add_conv(planner, op, node, node.input(0), {});
  return true;
}

// Squeeze-and-excitation ends by multiplying each channel by a gate. If a pointwise convolution
// follows, the gates scale its weights instead, where those are much smaller than the image.
bool plan_gate(Planner& planner, const Binary& op, Node node) {
  const Value gated = node.result();
  const Node next = planner.sole_consumer(gated);
  const Conv* conv = next ? next.as<Conv>() : nullptr;
  if (op.kind != BinaryKind::kMul || gated.dtype() != DType::kF32 || !conv || conv->groups != 1 ||
      !planner.constants().contains(next.input(1)) ||
      !planner.constants().contains(next.input(2))) {
    return false;
  }
  const bool gate_is_first = node.input(0).shape() != gated.shape();
  const Value x = node.input(gate_is_first), gate = node.input(!gate_is_first);
  const Ints weight = sizes_of(next.input(1));
  if (x.shape() != gated.shape() || gate.shape() != Shape(gated.rank(), 1).with(1, gated.dim(1)) ||
      element_count(weight) != weight[0] * weight[1] || contains(sizes_of(next.result()), 0) ||
      element_count(sizes_of(x)) < 4 * element_count(weight)) {
    return false;
  }
  planner.absorb(next);
  add_conv(planner, *conv, next, x, gate);
  return true;
}

}  // namespace

void add_gate_rules(RuleTable& rules) { rules.add(plan_gate); }
void add_conv_rules(RuleTable& rules) { rules.add(plan_conv); }

}  // namespace pippin::cpu
