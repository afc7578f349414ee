// A transposed convolution is a matrix product that gives each input pixel's share of every tap,
// and then a sum of the shares that overlap.
#include <algorithm>

#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/image.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

// Sums what the input pixels give to a piece of an output line.
struct Overlap {
  ImageWindow window;
  int64_t groups;
  int64_t channels;  // Of a group.
  BinaryKernel add;

  // `products` is one image, [height][width][group][tap][channel].
  void add_to_line(const float* products, int64_t y, int64_t x, const Block& line) const {
    const WindowAxis &down = window.y, &across = window.x;
    const int64_t group_stride = down.taps * across.taps * channels;
    const int64_t pixel_stride = groups * group_stride;
    for (int64_t tap_y = 0; tap_y < down.taps; ++tap_y) {
      const int64_t distance = y - down.position(0, tap_y), source_y = distance / down.stride;
      if (distance < 0 || distance % down.stride != 0 || source_y >= down.in_size) continue;
      for (int64_t tap_x = 0; tap_x < across.taps; ++tap_x) {
        const int64_t origin = across.position(0, tap_x) - x;
        const int64_t first = std::max<int64_t>(0, ceil_div(-origin, across.stride));
        const int64_t end = std::min(across.in_size, ceil_div(line.rows - origin, across.stride));
        for (int64_t group = 0; group < groups && first < end; ++group) {
          const float* from = products + (source_y * across.in_size + first) * pixel_stride +
                              group * group_stride + (tap_y * across.taps + tap_x) * channels;
          accumulate({from, pixel_stride},
                     {line.data + (origin + first * across.stride) * line.stride + group * channels,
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
  const Walk pixels = Walk::over(image, 0, 3);
  const auto [gemm, packed] = pack_for_gemm(planner, weight, {op.groups, true, taps}, {{0, depth}},
                                            {.batches = op.groups,
                                             .rows = pixels.count(),
                                             .depth = depth,
                                             .columns = taps * overlap.channels,
                                             .row_stride = image.strides[2]});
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
  const LinePieces pieces(width, epilogue.matrix().shape[1]);
  const int64_t units = lines * pieces.count, tasks = planner.tasks(units, products.size());
  step.run = [=, source = step.use(products)](const Frame& frame) {
    frame.split(units, tasks, [&](int64_t begin, int64_t end, int) {
      constexpr float kZero = 0;
      for (int64_t unit = begin; unit < end; ++unit) {
        const auto [line, x, count] = pieces[unit];
        const Block out = epilogue.output(frame, line * width + x, count);
        overlap.add({epilogue.finish(frame).bias, 0, out.columns == 1}, {&kZero, 0, true}, out);
        overlap.add_to_line(frame.at(source) + line / height * image_floats, line % height, x, out);
        epilogue.apply(frame, out, line * width + x, 0);
      }
    });
  };
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_conv_transpose_rules(RuleTable& rules) { rules.add(plan_conv_transpose); }

}  // namespace pippin::cpu
