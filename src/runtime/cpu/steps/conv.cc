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
                            out, epilogue.finish(frame).at(pixel, 0), nullptr);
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
          .cycles = cycles,
          .make_line = make_line};
}

bool plan_conv(Planner& planner, const Conv& op, Node node) {
  if (!is_held_as_f32(node.result())) return false;
  const auto [x, weight, bias] = node.inputs<3>();
  const Ints kernel = kernel_shape(weight);
  const int64_t taps = element_count(kernel), channels = weight.dim(1).value();
  const View input = padded_input(planner, op.window, x, taps == 1);
  const Gemm gemm(planner.kernels(), window_segments(input, op.window, kernel, channels),
                  input.strides[x.rank() - 2] * op.window.strides.back(),
                  weight.dim(0).value() / op.groups);
  const View packed = pack_weight(planner, weight, gemm.panels(), {op.groups, false, taps});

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
  return true;
}

// The second half of a transposed convolution: sums what the input pixels give to an output line.
struct Overlap {
  ImageWindow window;
  int64_t groups;
  int64_t channels;  // Of a group.
  BinaryKernel add;

  // `products` is one image, [height][width][group][tap][channel].
  void add_to_line(const float* products, int64_t y, const Block& line) const {
    const WindowAxis &down = window.y, &across = window.x;
    const int64_t group_stride = down.taps * across.taps * channels;
    const int64_t pixel_stride = groups * group_stride;
    for (int64_t tap_y = 0; tap_y < down.taps; ++tap_y) {
      const int64_t distance = y - down.position(0, tap_y), source_y = distance / down.stride;
      if (distance < 0 || distance % down.stride != 0 || source_y >= down.in_size) continue;
      for (int64_t tap_x = 0; tap_x < across.taps; ++tap_x) {
        const int64_t origin = across.position(0, tap_x);
        const int64_t first = std::max<int64_t>(0, ceil_div(-origin, across.stride));
        const int64_t end = std::min(across.in_size, ceil_div(line.rows - origin, across.stride));
        for (int64_t group = 0; group < groups && first < end; ++group) {
          const float* from = products + (source_y * across.in_size + first) * pixel_stride +
                              group * group_stride + (tap_y * across.taps + tap_x) * channels;
          accumulate({from, pixel_stride},
                     {line.data + across.position(first, tap_x) * line.stride + group * channels,
                      across.stride * line.stride, end - first, channels});
        }
      }
    }
  }

  void accumulate(Rows from, const Block& to) const {
    if (to.columns >= 4) return add(to.as_rows(), from, to);
    for (int64_t c = 0; c < to.columns; ++c) {
      for (int64_t i = 0; i < to.rows; ++i)
        to.data[i * to.stride + c] += from.data[i * from.stride + c];
    }
  }
};

bool plan_conv_transpose(Planner& planner, const ConvTranspose& op, Node node) {
  if (!is_held_as_f32(node.result()) || op.window.rank() > 2) return false;
  const auto [x, weight, bias] = node.inputs<3>();
  const Overlap overlap{ImageWindow(node, op.window, kernel_shape(weight)), op.groups,
                        weight.dim(1).value(), planner.kernels().binary(BinaryKind::kAdd)};
  const int64_t taps = element_count(kernel_shape(weight)), depth = x.dim(1).value() / op.groups;
  const View image = image_view(planner, x);
  const Gemm gemm(planner.kernels(), {{0, depth}}, image.strides[2], taps * overlap.channels);
  const View packed = pack_weight(planner, weight, gemm.panels(), {op.groups, true, taps});
  const Walk pixels = Walk::over(image, 0, 3);
  const View products =
      planner.allocate(DType::kF32, {pixels.count(), op.groups * taps * overlap.channels});
  Step multiply{.kernel = "conv_transpose"};
  run_product(planner,
              {gemm, image, {{op.groups}, {depth}}, pixels, packed, Walk::over(packed, 0, 1), true},
              Epilogue(products, multiply), multiply);
  planner.add(std::move(multiply));

  Step step{.kernel = "overlap_add", .flops = products.size()};
  const Epilogue epilogue(planner, node, channels_last(x.rank()), Epilogue::InRegisters::kNothing,
                          planner.dense(bias), step);
  const int64_t height = overlap.window.y.out_size, width = overlap.window.x.out_size;
  const int64_t lines = image.shape[0] * height, image_floats = products.size() / image.shape[0];
  const int64_t tasks = planner.tasks(lines, products.size());
  step.run = [=, source = step.use(products)](const Frame& frame) {
    frame.split(lines, tasks, [&](int64_t begin, int64_t end, int) {
      constexpr float kZero = 0;
      for (int64_t index = begin; index < end; ++index) {
        const Block line = epilogue.output(frame, index * width, width);
        overlap.add({epilogue.finish(frame).bias, 0, line.columns == 1}, {&kZero, 0, true}, line);
        overlap.add_to_line(frame.at(source) + index / height * image_floats, index % height, line);
        epilogue.apply(frame, line, index * width, 0);
      }
    });
  };
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_conv_rules(RuleTable& rules) {
  rules.add(plan_conv);
  rules.add(plan_conv_transpose);
}

}  // namespace pippin::cpu
