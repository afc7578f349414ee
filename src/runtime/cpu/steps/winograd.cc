// 3x3 convolutions by Winograd's method, which trades multiplications for larger weights.
//
// A task takes a batch of tiles into the transformed domain, where the convolution is one matrix
// product for each plane. It does those for a few panels of output channels at a time, and takes
// the results back while they are still in the cache.
#include <algorithm>

#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/image.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

constexpr int64_t kMaxTiles = 64;
constexpr int64_t kMinTiles = 24;  // Enough to hide the time it takes to fetch the weights.
constexpr int64_t kBatchBytes = 320 << 10;
constexpr int64_t kGroupColumns = 32;

int64_t plane_count(const WinogradKernels& variant) {
  return (variant.tile + 2) * (variant.tile + 2);
}

// The variant that should be fastest, or null if that is the direct method.
const WinogradKernels* choose_variant(const Kernels& kernels, const Ints& result, int64_t in) {
  const int64_t batch = result[0], out = result[1], height = result[2], width = result[3];
  // Costs are in multiply-adds, and these two are measured: fetching a weight from memory, and
  // taking one element to or from the transformed domain.
  constexpr double kFetch = 6, kTransform = 14;
  const double weights = static_cast<double>(in) * round_up(out, kernels.lanes);
  double least = 9 * weights * (batch * height * width + kFetch);
  const WinogradKernels* best = nullptr;
  for (const WinogradKernels& variant : kernels.winograd) {
    const int64_t tiles = batch * ceil_div(height, variant.tile) * ceil_div(width, variant.tile);
    const double elements = round_up(in, kernels.lanes) + round_up(out, kernels.lanes);
    const double cost =
        plane_count(variant) * (weights * (tiles + kFetch) + kTransform * tiles * elements);
    // With fewer tiles, the gain is not worth the memory that the weights take.
    if (cost < least && tiles >= 12) least = cost, best = &variant;
  }
  return best;
}

// As panels whose depth is [plane][input channel].
Tensor transform_weights(Planner& planner, const WinogradKernels& variant, const Tensor& weight,
                         const Panels& panels, WeightCache& cache) {
  const int64_t channels = weight.shape()[1];
  Panels plain = panels;
  plain.depth = 9 * channels;
  const Tensor result = cache.allocate(panels.size());
  std::vector<std::vector<float>> read(planner.threads()), packed(planner.threads());
  planner.pool().parallel_for(panels.count, [&](int64_t panel, int thread) {
    const float* columns = read_weight_rows(planner.kernels(), weight, plain.first_column(panel),
                                            plain.columns_in(panel), plain.depth, 9, read[thread]);
    const int64_t tap_floats = channels * plain.padded_width(panel);
    packed[thread].resize(9 * tap_floats);
    pack_columns(planner.kernels(), plain, panel, {columns, plain.depth}, packed[thread].data());
    variant.transform_weights({packed[thread].data(), tap_floats},
                              {result.mutable_data<float>().data() + panels.offset(panel),
                               tap_floats, plane_count(variant), tap_floats});
  });
  return result;
}

class Winograd {
 public:
  Winograd(Planner& planner, const WinogradKernels& variant, const Conv& op, Node node, Step& step)
      : kernels_(planner.kernels()),
        variant_(variant),
        window_(node, op.window, {3, 3}),
        image_(image_view(planner, node.input(0))),
        channels_(image_.shape[3]),
        planes_(plane_count(variant)),
        panels_(Panels::for_matrix(kernels_, planes_ * channels_, node.result().dim(1).value())),
        epilogue_(planner, node, channels_last(4), Epilogue::InRegisters::kAddAndClamp,
                  planner.dense(node.input(2)), step),
        tiles_down_(ceil_div(window_.y.out_size, variant.tile)),
        tiles_across_(ceil_div(window_.x.out_size, variant.tile)),
        tiles_(image_.shape[0] * tiles_down_ * tiles_across_) {
    step.use(image_);
    zeros_ = step.use(planner.constant(Tensor::full(DType::kF32, {channels_}, 0)));
    weights_ = step.use(planner.weight(
        node.input(1), "winograd", {variant.tile}, [&](const Tensor& weight, WeightCache& cache) {
          return transform_weights(planner, variant, weight, panels_, cache);
        }));
    step.flops = 2 * 9 * channels_ * epilogue_.matrix().size();
    cut_into_tasks(planner.tasks(tiles_ * panels_.count, step.flops / (16 * kernels_.lanes)) > 1
                       ? planner.threads()
                       : 1);

    const int64_t batch_tiles = ceil_div(tiles_, batches_);
    group_panels_ = ceil_div(kGroupColumns, panels_.width);
    input_pitch_ = channels_ % 128 == 0 ? conflict_free_pitch(channels_) : channels_;
    sum_pitch_ = (group_panels_ + 1) * panels_.width;
    input_stride_ = conflict_free_pitch(batch_tiles * input_pitch_);
    sum_stride_ = conflict_free_pitch(batch_tiles * sum_pitch_);
    step.scratch_floats = planes_ * (input_stride_ + sum_stride_);
  }

  void operator()(const Frame& frame) const {
    frame.split(batches_ * cuts_, batches_ * cuts_, [&](int64_t task, int64_t, int thread) {
      const int64_t batch = task % batches_, cut = task / batches_;
      const int64_t first = tiles_ * batch / batches_;
      const int64_t count = tiles_ * (batch + 1) / batches_ - first;
      float* inputs = frame.scratch(thread);
      float* sums = inputs + planes_ * input_stride_;
      for (int64_t i = 0; i < count; ++i) read_tile(frame, first + i, inputs + i * input_pitch_);

      const int64_t end = panels_.count * (cut + 1) / cuts_;
      for (int64_t panel = panels_.count * cut / cuts_; panel < end; panel += group_panels_) {
        const int64_t group_end = std::min(end, panel + group_panels_);
        multiply(frame, inputs, count, panel, group_end, sums);
        const int64_t column = panels_.first_column(panel);
        for (int64_t i = 0; i < count; ++i) {
          write_tile(frame, first + i, sums + i * sum_pitch_, column,
                     panels_.first_column(group_end) - column);
        }
      }
    });
  }

 private:
  struct Corner {
    int64_t image, y, x;
  };

  // Threads share out the tiles if there are enough. Otherwise they share out the output channels,
  // and each transforms the input for itself.
  void cut_into_tasks(int threads) {
    const int64_t fitting =
        std::clamp(kBatchBytes / (4 * planes_ * channels_), kMinTiles, kMaxTiles);
    batches_ = std::max(tiles_ / fitting, ceil_div(tiles_, kMaxTiles));
    if (tiles_ >= threads * kMinTiles) {
      batches_ = round_up(batches_, threads);
    } else {
      cuts_ = std::min<int64_t>(panels_.count, threads);
    }
  }

  Corner corner(int64_t tile) const {
    return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * variant_.tile,
            tile % tiles_across_ * variant_.tile};
  }

  void read_tile(const Frame& frame, int64_t tile, float* to) const {
    const auto [image, top, left] = corner(tile);
    const int side = variant_.tile + 2;
    const float* base = frame.at(image_.ref()) + image * image_.strides[0];
    const float* pixels[36];
    for (int i = 0; i < side; ++i) {
      for (int j = 0; j < side; ++j) {
        const int64_t y = window_.y.position(top, i), x = window_.x.position(left, j);
        const bool inside = 0 <= y && y < window_.y.in_size && 0 <= x && x < window_.x.in_size;
        pixels[i * side + j] =
            inside ? base + y * image_.strides[1] + x * image_.strides[2] : frame.at(zeros_);
      }
    }
    variant_.transform_input(pixels, {to, input_stride_, planes_, channels_});
  }

  void multiply(const Frame& frame, const float* inputs, int64_t count, int64_t first, int64_t end,
                float* sums) const {
    const float* rows[kMaxTiles];
    for (int64_t i = 0; i < count; ++i) rows[i] = inputs + i * input_pitch_;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const Segment segment{plane * input_stride_, channels_};
      for (int64_t panel = first; panel < end; ++panel) {
        const int64_t next = panel + 1 < end       ? panels_.offset(panel + 1, plane * channels_)
                             : plane + 1 < planes_ ? panels_.offset(first, (plane + 1) * channels_)
                                                   : panels_.offset(end % panels_.count);
        kernels_.multiply_panel({rows,
                                 {&segment, 1},
                                 frame.at(weights_) + panels_.offset(panel, plane * channels_),
                                 frame.at(weights_) + next,
                                 {sums + plane * sum_stride_ + (panel - first) * panels_.width,
                                  sum_pitch_, count, panels_.padded_width(panel)}});
      }
    }
  }

  void write_tile(const Frame& frame, int64_t tile, const float* sums, int64_t column,
                  int64_t columns) const {
    const auto [image, top, left] = corner(tile);
    const int64_t height = window_.y.out_size, width = window_.x.out_size;
    const int64_t pixel = (image * height + top) * width + left;
    const int64_t lines = std::min<int64_t>(variant_.tile, height - top);
    Block out = epilogue_.output(frame, pixel, std::min<int64_t>(variant_.tile, width - left));
    out.data += column;
    out.columns = columns;
    variant_.transform_output({sums, sum_stride_}, out, lines, width,
                              epilogue_.finish(frame).at(pixel, column));
    for (int64_t line = 0; line < lines; ++line) {
      epilogue_.apply(frame, {out.data + line * width * out.stride, out.stride, out.rows, columns},
                      pixel + line * width, column);
    }
  }

  const Kernels& kernels_;
  const WinogradKernels& variant_;
  ImageWindow window_;
  View image_;
  int64_t channels_, planes_;
  Panels panels_;
  Epilogue epilogue_;
  int64_t tiles_down_, tiles_across_, tiles_;
  Ref zeros_, weights_;
  int64_t batches_ = 1, cuts_ = 1;  // Tasks: of the tiles, and of the panels.
  int64_t group_panels_ = 1;
  int64_t input_pitch_ = 0, sum_pitch_ = 0;    // In the scratch, from tile to tile...
  int64_t input_stride_ = 0, sum_stride_ = 0;  // ...and from plane to plane.
};

bool plan_winograd(Planner& planner, const Conv& op, Node node) {
  const Value weight = node.input(1);
  if (!is_held_as_f32(weight) || !planner.constants().contains(weight) || op.groups != 1 ||
      kernel_shape(weight) != Ints{3, 3} || op.window.strides != Ints{1, 1} ||
      op.window.dilations != Ints{1, 1} || weight.dim(0).value() < 4) {
    return false;
  }
  const WinogradKernels* variant =
      choose_variant(planner.kernels(), sizes_of(node.result()), weight.dim(1).value());
  if (!variant) return false;
  Step step{.kernel = "winograd" + std::to_string(variant->tile)};
  step.run = Winograd(planner, *variant, op, node, step);
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_winograd_rules(RuleTable& rules) { rules.add(plan_winograd); }

}  // namespace pippin::cpu
