// Windows that keep the channels apart: depthwise convolution and pooling.
#include <algorithm>

#include "runtime/cpu/steps/chain.h"
#include "runtime/cpu/steps/lines.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

bool is_supported(Node node, const Ints& kernel) {
  return is_held_as_f32(node.result()) &&
         (kernel.size() == 1 || (kernel.size() == 2 && kernel[0] <= LineStage::kMaxTaps));
}

// Runs make_line(frame, line, x) for pieces of the one line that each image has.
template <class MakeLine>
void run_pieces(Planner& planner, const View& image, const Epilogue& epilogue, LinePieces pieces,
                Step& step, MakeLine make_line) {
  const int64_t units = image.shape[0] * pieces.count;
  const int64_t tasks = planner.tasks(units, step.flops / (2 * planner.kernels().lanes));
  step.use(image);
  step.run = [=](const Frame& frame) {
    frame.split(units, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const auto [index, x, count] = pieces[unit];
        const float* input = frame.at(image.ref()) + index * image.strides[0];
        const int64_t pixel = index * pieces.width + x;
        make_line(frame,
                  {.first_pixel = pixel,
                   .inputs = {&input, 1},
                   .pixel_stride = image.strides[2],
                   .out = epilogue.output(frame, pixel, count)},
                  x);
      }
    });
  };
}

// body(frame, line, x, the kernel's description) fills a line from its pixel x on.
template <class Body>
void add_window_step(Planner& planner, const View& image, const ImageWindow& window,
                     const Epilogue& epilogue, Step& step, Body body) {
  const WindowAxis x = window.x;
  const auto make_line = [=](const Frame& frame, const Line& line, int64_t first = 0) {
    body(frame, line, first,
         {line.inputs, x.in_size, line.pixel_stride, x.taps, x.stride, x.dilation,
          x.pad - first * x.stride, line.out});
    epilogue.apply(frame, line.out, line.first_pixel, 0);
  };
  step.flops = 2 * epilogue.matrix().size() * window.y.taps * x.taps;
  if (window.y.is_trivial()) {
    run_pieces(planner, image, epilogue, {x.out_size, image.shape[3]}, step, make_line);
  } else {
    run_lines({.input = image,
               .window = window.y,
               .batch = image.shape[0],
               .width = x.out_size,
               .output = epilogue.matrix(),
               .cycles = step.flops / (2 * planner.kernels().lanes),
               .make_line = make_line},
              planner.threads(), step);
  }
  planner.add(std::move(step));
}

bool plan_depthwise(Planner& planner, const Conv& op, Node node) {
  const auto [x, weight, bias] = node.inputs<3>();
  const Ints kernel = kernel_shape(weight);
  if (op.groups == 1 || op.groups != x.dim(1).value() || op.groups != weight.dim(0).value() ||
      !is_supported(node, kernel)) {
    return false;
  }
  ImageWindow window(node, op.window, kernel);
  View image = image_view(planner, x);
  if (window.x.is_trivial()) {  // A column is a line too, and then fills the kernel's tiles.
    std::swap(window.x, window.y);
    image = image.transposed({0, 2, 1, 3});
  }
  Ints taps_first = axis_range(1, weight.rank());
  taps_first.push_back(0);

  Step step{.kernel = "depthwise"};
  const Ref weights = step.use(planner.dense(weight, taps_first));
  const Epilogue epilogue(planner, node, channels_last(x.rank()), Epilogue::InRegisters::kClamp,
                          planner.dense(bias), step);
  const auto depthwise = planner.kernels().depthwise;
  add_window_step(planner, image, window, epilogue, step,
                  [=](const Frame& frame, const Line& line, int64_t, const WindowLine& w) {
                    depthwise(w, frame.at(weights) + line.first_tap * w.taps * w.out.columns,
                              epilogue.finish(frame));
                  });
  return true;
}

// For each output position, one over the number of taps that an average counts.
Floats average_scales(const WindowAxis& axis, bool count_padding, int64_t pad_after) {
  const int64_t begin = count_padding ? -axis.pad : 0;
  const int64_t end = axis.in_size + (count_padding ? pad_after : 0);
  Floats scales;
  for (int64_t out = 0; out < axis.out_size; ++out) {
    const int64_t first = axis.position(out, 0);
    const int64_t taps = std::min(axis.taps, ceil_div(end - first, axis.dilation)) -
                         std::max<int64_t>(0, ceil_div(begin - first, axis.dilation));
    scales.push_back(1.0f / std::max<int64_t>(taps, 1));
  }
  return scales;
}

bool plan_pool(Planner& planner, const Pool& op, Node node) {
  if (!is_supported(node, op.kernel)) return false;
  const ImageWindow window(node, op.window, op.kernel);
  const View image = image_view(planner, node.input(0));
  Step step{.kernel = std::string(node.op().name())};
  const Epilogue epilogue(planner, node, channels_last(node.result().rank()),
                          Epilogue::InRegisters::kNothing, {}, step);
  const Kernels& kernels = planner.kernels();
  if (op.kind == PoolKind::kMax) {
    add_window_step(planner, image, window, epilogue, step,
                    [&kernels](const Frame&, const Line&, int64_t, const WindowLine& w) {
                      kernels.max_pool(w);
                    });
    return true;
  }
  const Shape& after = op.window.pads_after;
  const Floats down = average_scales(window.y, op.count_padding, after.front().value());
  const Floats across = average_scales(window.x, op.count_padding, after.back().value());
  add_window_step(planner, image, window, epilogue, step,
                  [=, &kernels](const Frame&, const Line& line, int64_t x, const WindowLine& w) {
                    kernels.sum_pool(w, across.data() + x, down[line.y]);
                  });
  return true;
}

}  // namespace

void add_depthwise_and_pool_rules(RuleTable& rules) {
  rules.add(plan_depthwise);
  rules.add(plan_pool);
}

}  // namespace pippin::cpu
