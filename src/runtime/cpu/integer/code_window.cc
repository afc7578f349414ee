// Windows over codes that keep the channels apart: depthwise convolution and pooling.
#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "runtime/cpu/integer/output.h"
#include "runtime/cpu/integer/rules.h"
#include "runtime/cpu/integer/weights.h"
#include "runtime/cpu/steps/image.h"

namespace pippin::cpu {
namespace {

constexpr int64_t kMostTaps = 256;  // Of a whole window.
constexpr int64_t kWidestSpan = 256;
constexpr int64_t kSlabChannels = 64;

// Weights, stacked as the input's lines are: [term][stack][tap along a line][padded channel], then
// each channel's sum and scale. A weight with an offset has nine bits, and takes three int8 terms.
struct StackedWeights {
  int64_t height = 0;  // Of a stack.
  int64_t stacks = 0;
  int64_t terms = 1;
  int64_t taps = 0;
  int64_t channels = 0;  // Padded to whole vectors.

  int64_t sums_at() const { return terms * stacks * taps * channels; }
  int64_t scales_at() const { return sums_at() + channels; }

  // `weights` is one channel's window, in reading order.
  void pack(int64_t channel, const Ints& weights, float scale, int32_t* words) const {
    const int bits = static_cast<int>(32 / height);
    for (int64_t i = 0; i < weights.size(); ++i) {
      const int64_t line = i / taps;
      int64_t rest = weights[i];
      words[sums_at() + channel] += static_cast<int32_t>(rest);
      for (int64_t term = 0; term < terms; ++term) {
        const int64_t part = std::clamp<int64_t>(rest, -128, 127);
        rest -= part;
        const uint32_t field = static_cast<uint32_t>(part) & ((1u << bits) - 1);
        words[((term * stacks + line / height) * taps + i % taps) * channels + channel] |=
            static_cast<int32_t>(field << (line % height * bits));
      }
    }
    std::memcpy(words + scales_at() + channel, &scale, sizeof scale);
  }
};

StackedWeights stacked_layout(const IntegerKernels& kernels, const ImageWindow& window,
                              int64_t channels, bool has_offsets) {
  return {.height = kernels.stack_height,
          .stacks = ceil_div(window.y.taps, kernels.stack_height),
          .terms = has_offsets ? 3 : 1,
          .taps = window.x.taps,
          .channels = round_up(channels, kernels.lanes)};
}

// A unit of work is a slab of the channels of a piece of one output line.
struct StackLayer {
  const IntegerKernels* kernels;
  ImageWindow window;
  StackedWeights layout;
  int64_t channels, slab, piece;
  std::vector<int32_t> taps;
  int64_t lines, tasks;
  Ref image, weights;
  InputCoding input;
  LayerOutput output;

  int64_t piece_span() const { return (piece - 1) * window.x.stride + window.x.span(); }

  void operator()(const Frame& frame) const {
    const int64_t pieces = ceil_div(window.x.out_size, piece);
    frame.split(lines * pieces, tasks, [&](int64_t begin, int64_t end, int thread) {
      uint8_t zeros[kSlabChannels];
      std::memset(zeros, input.zero(frame), sizeof zeros);
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t line = unit / pieces, x = unit % pieces * piece;
        const Place place{line / window.y.out_size, line % window.y.out_size, x,
                          std::min(piece, window.x.out_size - x), line * window.x.out_size + x};
        for (int64_t channel = 0; channel < channels; channel += slab) {
          run_slab(frame, place, channel, zeros, reinterpret_cast<int32_t*>(frame.scratch(thread)));
        }
      }
    });
  }

  struct Place {
    int64_t image, y, x, pixels;
    int64_t row;  // In the result.
  };

  // `out` has a row for each input pixel that the piece reads, padding included.
  void stack_lines(const uint8_t* codes, const Place& place, int64_t stack, const uint8_t* zeros,
                   int64_t width, Sums out) const {
    const WindowAxis &y = window.y, &x = window.x;
    const int64_t first = x.position(place.x, 0);
    const int64_t before = std::clamp<int64_t>(-first, 0, out.rows);
    const int64_t end = std::clamp<int64_t>(x.in_size - first, before, out.rows);
    const CodeRows padding[] = {{zeros}, {zeros}, {zeros}, {zeros}};
    CodeRows sources[] = {{zeros}, {zeros}, {zeros}, {zeros}};
    for (int64_t i = 0; i < layout.height && before < end; ++i) {
      const int64_t tap = stack * layout.height + i, at = y.position(place.y, tap);
      if (tap >= y.taps || at < 0 || at >= y.in_size) continue;
      const int64_t pixel = (place.image * y.in_size + at) * x.in_size + first + before;
      sources[i] = {codes + pixel * channels, channels};
    }
    if (before > 0) kernels->stack(padding, {out.data, before, out.columns});
    kernels->stack(sources, {out.data + before * width, end - before, out.columns});
    if (end < out.rows)
      kernels->stack(padding, {out.data + end * width, out.rows - end, out.columns});
  }

  void run_slab(const Frame& frame, const Place& place, int64_t channel, const uint8_t* zeros,
                int32_t* scratch) const {
    const int64_t count = std::min(slab, channels - channel);
    const int64_t width = std::min(slab, layout.channels - channel);
    const int64_t span = (place.pixels - 1) * window.x.stride + window.x.span();
    for (int64_t stack = 0; stack < layout.stacks; ++stack) {
      stack_lines(frame.at<uint8_t>(image) + channel, place, stack, zeros, width,
                  {scratch + stack * piece_span() * width, span, count});
    }
    const int32_t* words = frame.at<int32_t>(weights) + channel;
    const Sums sums{scratch + layout.stacks * piece_span() * width, place.pixels, count};
    kernels->depthwise({.stacks = scratch,
                        .taps = taps,
                        .stride = window.x.stride,
                        .weights = words,
                        .weight_stride = layout.channels,
                        .start = {words + layout.sums_at(), kernels->staged_zero - *zeros},
                        .out = sums});
    output.write(frame, sums,
                 {reinterpret_cast<const float*>(words + layout.scales_at()), input.scale(frame)},
                 place.row, channel);
  }
};

// The most output pixels whose stacks and sums fill half of the first-level cache.
int64_t choose_piece(const WindowAxis& x, int64_t stacks, int64_t slab, const Cpu& cpu) {
  constexpr int64_t kTilePixels = 7;
  const int64_t room = cpu.l1_bytes / 2 / (slab * 4) - stacks * x.span();
  const int64_t most = std::max(2 * kTilePixels, room / (stacks * x.stride + 1));
  return std::min(x.out_size,
                  round_up(ceil_div(x.out_size, ceil_div(x.out_size, most)), kTilePixels));
}

void add_stack_layer(Planner& planner, Node node, std::string name, const ImageWindow& window,
                     const StackedWeights& layout, const View& weights, const View& bias) {
  const IntegerKernels& kernels = *planner.kernels().integer;
  const Value x = node.input(0);
  const Ints order = channels_last(x.rank());
  const int64_t channels = x.dim(1).value(), lines = x.dim(0).value() * window.y.out_size;
  const int64_t slab = std::min(kSlabChannels, layout.channels);
  const int64_t piece = choose_piece(window.x, layout.stacks, slab, planner.kernels().cpu);
  const int64_t outputs = element_count(sizes_of(node.result()));
  const int64_t tasks =
      planner.tasks(lines * ceil_div(window.x.out_size, piece),
                    outputs * (4 + layout.stacks * layout.taps / 2) / kernels.lanes);
  Step step{.kernel = std::move(name),
            .choice = format_text("{}, {} pixels by {} channels, {}", kernels.name, piece, slab,
                                  count_of(tasks, "task")),
            .flops = 2 * outputs * window.y.taps * window.x.taps};
  StackLayer layer{.kernels = &kernels,
                   .window = window,
                   .layout = layout,
                   .channels = channels,
                   .slab = slab,
                   .piece = piece,
                   .lines = lines,
                   .tasks = tasks,
                   .image = step.use(planner.dense(plain_codes(planner, x), order)),
                   .weights = step.use(weights),
                   .input = input_coding(planner, *find_coded(planner, x), step),
                   .output = {planner, node, order, bias, step}};
  for (int64_t i = 0; i < layout.terms * layout.stacks * layout.taps; ++i) {
    const int64_t stack = i / layout.taps % layout.stacks;
    layer.taps.push_back(
        static_cast<int32_t>(stack * layer.piece_span() + i % layout.taps * window.x.dilation));
  }
  step.scratch_floats = (layout.stacks * layer.piece_span() + piece) * slab;
  step.run = std::move(layer);
  planner.add(std::move(step));
}

// The window, if the node's input is an image of codes and the window is of an ordinary size.
std::optional<ImageWindow> window_over_codes(Planner& planner, Node node, const Window& window,
                                             const Ints& kernel) {
  const Coded* coded = find_dequantized(planner, node.input(0));
  if (!coded || has_scale_by_row(*coded) || window.rank() > 2 ||
      element_count(kernel) > kMostTaps) {
    return std::nullopt;
  }
  const ImageWindow found(node, window, kernel);
  if (std::max(found.x.span(), found.x.stride) > kWidestSpan) return std::nullopt;
  return found;
}

bool plan_code_depthwise(Planner& planner, const Conv& op, Node node) {
  const auto [x, weight_value, bias] = node.inputs<3>();
  const int64_t channels = op.groups;
  if (channels == 1 || x.dim(1) != channels || weight_value.dim(0) != channels) return false;
  const std::optional window =
      window_over_codes(planner, node, op.window, kernel_shape(weight_value));
  const std::optional weight = window ? IntegerWeight::of(weight_value, false) : std::nullopt;
  if (!weight || !weight->has_whole_zeros()) return false;

  const StackedWeights layout =
      stacked_layout(*planner.kernels().integer, *window, channels, weight->has_offsets());
  const auto pack = [&](const StoredWeight&, WeightCache&) {
    const Tensor words = Tensor::full(DType::kI32, {layout.scales_at() + layout.channels}, 0);
    std::vector<int8_t> codes(channels * weight->depth());
    weight->read_columns(0, channels, codes.data());
    Ints weights(weight->depth());
    for (int64_t c = 0; c < channels; ++c) {
      const auto offset = static_cast<int64_t>(weight->offset(c));
      for (int64_t i = 0; i < weights.size(); ++i)
        weights[i] = codes[c * weights.size() + i] + offset;
      layout.pack(c, weights, weight->scale(c), words.mutable_data<int32_t>().data());
    }
    return words;
  };
  add_stack_layer(planner, node, "integer depthwise", *window, layout,
                  planner.weight_from_stored(weight_value, "stacks", {}, pack),
                  planner.dense(bias));
  return true;
}

// A depthwise convolution by ones, where every window has the same divisor.
bool plan_code_average(Planner& planner, const Pool& op, Node node) {
  if (op.kind != PoolKind::kAverage) return false;
  const std::optional window = window_over_codes(planner, node, op.window, op.kernel);
  if (!window) return false;
  const auto counts_all = [&](const WindowAxis& axis, int64_t pad_after) {
    const int64_t last = axis.position(axis.out_size - 1, axis.taps - 1);
    return op.count_padding ? last < axis.in_size + pad_after
                            : axis.pad == 0 && last < axis.in_size;
  };
  if (!counts_all(window->y, op.window.pads_after.front().value()) ||
      !counts_all(window->x, op.window.pads_after.back().value())) {
    return false;
  }
  const int64_t channels = node.input(0).dim(1).value();
  const StackedWeights layout =
      stacked_layout(*planner.kernels().integer, *window, channels, false);
  const Tensor words = Tensor::full(DType::kI32, {layout.scales_at() + layout.channels}, 0);
  const Ints ones(element_count(op.kernel), 1);
  for (int64_t c = 0; c < channels; ++c) {
    layout.pack(c, ones, 1.0f / static_cast<float>(ones.size()),
                words.mutable_data<int32_t>().data());
  }
  add_stack_layer(planner, node, "integer " + std::string(node.op().name()), *window, layout,
                  planner.constant(words), {});
  return true;
}

void pool_line(const IntegerKernels& kernels, const ImageWindow& window, const uint8_t* image,
               int64_t channels, int64_t y, uint8_t* out) {
  const auto inside = [](const WindowAxis& axis, int64_t position) {
    const int64_t first = axis.position(position, 0);
    return std::pair(std::max<int64_t>(first, 0), std::min(first + axis.taps, axis.in_size));
  };
  const auto [top, bottom] = inside(window.y, y);
  for (int64_t x = 0; x < window.x.out_size; ++x, out += channels) {
    const auto [left, right] = inside(window.x, x);
    const uint8_t* pixels[kMostTaps];
    size_t count = 0;
    for (int64_t line = top; line < bottom; ++line) {
      for (int64_t at = left; at < right; ++at) {
        pixels[count++] = image + (line * window.x.in_size + at) * channels;
      }
    }
    kernels.largest({pixels, count}, channels, out);
  }
}

// The largest code stands for the largest number, so the result keeps the input's coding.
bool plan_code_max_pool(Planner& planner, const Pool& op, Node node) {
  if (op.kind != PoolKind::kMax) return false;
  const Value x = node.input(0);
  const std::optional window = window_over_codes(planner, node, op.window, op.kernel);
  const auto always_meets_input = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.pad < axis.taps &&
           axis.position(axis.out_size - 1, 0) < axis.in_size;
  };
  if (!window || !always_meets_input(window->y) || !always_meets_input(window->x)) return false;
  const Coded& coded = *find_coded(planner, x);
  if (!fixed_coding(coded.scale, coded.zero)) return false;

  const Ints order = channels_last(x.rank());
  const View image = planner.dense(plain_codes(planner, x), order);
  const View result = planner.allocate(DType::kU8, sizes_of(node.result()), order);
  bind_dequantized(planner, node.result(), result, coded.scale, coded.zero);
  const int64_t channels = image.shape[1], lines = image.shape[0] * window->y.out_size;
  Step step{.kernel = "integer max_pool", .flops = result.size() * element_count(op.kernel)};
  const int64_t tasks = planner.tasks(lines, step.flops / 16);
  step.run = [=, &kernels = *planner.kernels().integer, window = *window, in = step.use(image),
              out = step.use(result)](const Frame& frame) {
    frame.split(lines, tasks, [&](int64_t begin, int64_t end, int) {
      const int64_t image_size = window.y.in_size * window.x.in_size * channels;
      for (int64_t line = begin; line < end; ++line) {
        pool_line(kernels, window, frame.at<uint8_t>(in) + line / window.y.out_size * image_size,
                  channels, line % window.y.out_size,
                  frame.at<uint8_t>(out) + line * window.x.out_size * channels);
      }
    });
  };
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_code_window_rules(RuleTable& rules) {
  rules.add(plan_code_depthwise);
  rules.add(plan_code_average);
  rules.add(plan_code_max_pool);
}

}  // namespace pippin::cpu
