// Convolutions by Winograd's method, which trades multiplications for larger weights.
//
// The method takes three taps along one axis or both. A larger kernel is cut into such pieces,
// which are summed in the transformed domain as if they were more input channels.
//
// A task takes a batch of tiles into that domain, where the convolution is one matrix product for
// each plane. It does those for a few panels of output channels at a time, and takes the results
// back while they are still in the cache.
#include <algorithm>

#include "base/format.h"
#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/image.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

constexpr int64_t kMaxPlanes = 36;
constexpr int64_t kMaxTiles = 64;
constexpr int64_t kMinTiles = 24;  // Enough to hide the time it takes to fetch the weights.
constexpr int64_t kGroupFloats = 32 * kMaxPlanes;  // Of one tile's sums.

// How one axis is cut into tiles and pieces. An axis that is not transformed has tiles of one
// pixel and pieces of one tap. With dilation, neighbouring tiles interleave.
struct TiledAxis {
  WindowAxis window;
  int64_t tile = 1;
  int64_t in_pitch = 0;   // In floats.
  int64_t out_pitch = 0;  // In pixels.
  int64_t tap_pitch = 0;

  bool is_possible() const { return tile == 1 || (window.stride == 1 && window.taps > 1); }
  int64_t piece_taps() const { return tile > 1 ? 3 : 1; }
  int64_t side() const { return tile + piece_taps() - 1; }
  int64_t pieces() const { return ceil_div(window.taps, piece_taps()); }
  int64_t tiles() const {
    const int64_t period = tile * window.dilation;
    return window.out_size / period * window.dilation +
           std::min(window.dilation, window.out_size % period);
  }
  int64_t first_pixel(int64_t index) const {
    return index + index / window.dilation * window.dilation * (tile - 1);
  }
  int64_t pixels_from(int64_t first) const {
    return std::min(tile, ceil_div(window.out_size - first, window.dilation));
  }
};

struct Tiling {
  const WinogradKernels* variant;
  TiledAxis down, across;
  bool is_turned;  // A one-axis variant runs across, which is then the image's height.

  int64_t pieces() const { return down.pieces() * across.pieces(); }
  int64_t tiles() const { return down.tiles() * across.tiles(); }
};

// The tiling that should be fastest, or nothing if that is the direct method.
std::optional<Tiling> choose_tiling(const Planner& planner, const ImageWindow& window,
                                    const Ints& weight, int64_t batch) {
  // Costs are in multiply-adds, and these two are measured: fetching a weight from memory, and
  // taking one element to or from the transformed domain. A single run also pays for making it.
  constexpr double kFetch = 6, kTransform = 14, kMake = 60;
  const double per_weight = planner.is_for_one_run() ? kFetch + kMake : kFetch;
  const Kernels& kernels = planner.kernels();
  constexpr double kWorthwhile = 0.9;  // A smaller gain does not pay for the weights' memory.
  const double in = weight[1], out = round_up(weight[0], kernels.lanes);
  const double pixels = batch * window.y.out_size * window.x.out_size;
  const int64_t depth = window.y.taps * window.x.taps * weight[1];
  constexpr double kPairedShare = 0.8;
  const bool pairs =
      !planner.is_for_one_run() &&
      is_worth_pairing(
          kernels, {.rows = static_cast<int64_t>(pixels), .depth = depth, .columns = weight[0]});
  double least = kWorthwhile * depth * out * (pixels * (pairs ? kPairedShare : 1) + per_weight);
  std::optional<Tiling> best;
  const TiledAxis y{.window = window.y, .out_pitch = window.x.out_size, .tap_pitch = window.x.taps};
  const TiledAxis x{.window = window.x, .out_pitch = 1, .tap_pitch = 1};
  const auto consider = [&](const WinogradKernels& variant, bool is_turned) {
    Tiling tiling{&variant, is_turned ? x : y, is_turned ? y : x, is_turned};
    tiling.down.tile = variant.axes == 2 ? variant.tile : 1;
    tiling.across.tile = variant.tile;
    const double tiles = batch * tiling.tiles(), pieces = tiling.pieces();
    const double elements = pieces * round_up(weight[1], kernels.lanes) + out;
    const double cost = variant.planes() *
                        (pieces * in * out * (tiles + per_weight) + kTransform * tiles * elements);
    if (tiling.down.is_possible() && tiling.across.is_possible() && cost < least && tiles >= 12) {
      least = cost;
      best = tiling;
    }
  };
  for (const WinogradKernels& variant : kernels.winograd) {
    consider(variant, false);
    if (variant.axes == 1) consider(variant, true);
  }
  return best;
}

// As panels whose depth is [plane][piece][input channel].
Tensor transform_weights(Planner& planner, const Tiling& tiling, const StoredWeight& weight,
                         const Panels& panels, WeightCache& cache) {
  const TiledAxis &down = tiling.down, &across = tiling.across;
  const int64_t channels = panels.depth / tiling.variant->planes() / tiling.pieces();
  const int64_t taps = down.window.taps * across.window.taps;
  Panels plain = panels;
  plain.depth = taps * channels;
  const Tensor result = cache.allocate(panels.size());
  std::vector<std::vector<float>> read(planner.threads()), packed(planner.threads());
  planner.pool().parallel_for(panels.count, [&](int64_t panel, int thread) {
    const int64_t tap_floats = channels * plain.padded_width(panel);
    packed[thread].resize((taps + 1) * tap_floats);
    float* zero_tap = packed[thread].data() + taps * tap_floats;  // Fills up the last pieces.
    std::fill_n(zero_tap, tap_floats, 0.0f);
    pack_weight_columns(planner.kernels(), weight, 0, taps, plain, panel, read[thread],
                        packed[thread].data());

    float* to = result.mutable_data<float>().data() + panels.offset(panel);
    for (int64_t piece = 0; piece < tiling.pieces(); ++piece, to += tap_floats) {
      const float* piece_taps[9];
      for (int64_t i = 0; i < down.piece_taps() * 3; ++i) {
        const int64_t y = piece / across.pieces() * down.piece_taps() + i / 3;
        const int64_t x = piece % across.pieces() * 3 + i % 3;
        const int64_t tap = y * down.tap_pitch + x * across.tap_pitch;
        const bool exists = y < down.window.taps && x < across.window.taps;
        piece_taps[i] = exists ? packed[thread].data() + tap * tap_floats : zero_tap;
      }
      tiling.variant->transform_weights(
          piece_taps, {to, tiling.pieces() * tap_floats, tiling.variant->planes(), tap_floats});
    }
  });
  return result;
}

class Winograd {
 public:
  Winograd(Planner& planner, const Tiling& tiling, Node node, Step& step)
      : kernels_(planner.kernels()),
        variant_(*tiling.variant),
        down_(tiling.down),
        across_(tiling.across),
        image_(image_view(planner, node.input(0))),
        channels_(image_.shape[3]),
        depth_(tiling.pieces() * channels_),
        planes_(variant_.planes()),
        panels_(Panels::for_matrix(kernels_, planes_ * depth_, node.result().dim(1).value())),
        epilogue_(planner, node, channels_last(node.result().rank()),
                  Epilogue::InRegisters::kAddAndClamp, planner.dense(node.input(2)), step),
        tiles_down_(down_.tiles()),
        tiles_across_(across_.tiles()),
        tiles_(image_.shape[0] * tiles_down_ * tiles_across_) {
    down_.in_pitch = image_.strides[tiling.is_turned ? 2 : 1];
    across_.in_pitch = image_.strides[tiling.is_turned ? 1 : 2];
    step.use(image_);
    zeros_ = step.use(planner.constant(Tensor::full(DType::kF32, {channels_}, 0)));
    weights_ = step.use(planner.weight_from_stored(
        node.input(1), "winograd", {variant_.tile, variant_.axes, tiling.is_turned},
        [&](const StoredWeight& weight, WeightCache& cache) {
          return transform_weights(planner, tiling, weight, panels_, cache);
        }));
    step.flops =
        2 * down_.window.taps * across_.window.taps * channels_ * epilogue_.matrix().size();
    cut_into_tasks(planner.tasks(tiles_ * panels_.count, step.flops / (16 * kernels_.lanes)) > 1
                       ? planner.threads()
                       : 1);

    const int64_t batch_tiles = ceil_div(tiles_, batches_);
    group_panels_ = std::min(panels_.count, ceil_div(kGroupFloats / planes_, panels_.width));
    input_pitch_ = depth_ % 128 == 0 ? conflict_free_pitch(depth_) : depth_;
    sum_pitch_ = (group_panels_ + 1) * panels_.width;
    input_stride_ = conflict_free_pitch(batch_tiles * input_pitch_);
    sum_stride_ = conflict_free_pitch(batch_tiles * sum_pitch_);
    step.scratch_floats = planes_ * (input_stride_ + sum_stride_);
    step.choice =
        format_text("f32, tile {}x{}, {} at a time, grid {}x{}", kernels_.tile_rows,
                    panels_.padded_width(0), count_of(batch_tiles, "image tile"), batches_, cuts_);
  }

  void operator()(const Frame& frame) const {
    frame.split(batches_ * cuts_, batches_ * cuts_, [&](int64_t task, int64_t, int thread) {
      const int64_t batch = task % batches_, cut = task / batches_;
      const int64_t first = tiles_ * batch / batches_;
      const int64_t count = tiles_ * (batch + 1) / batches_ - first;
      float* inputs = frame.scratch(thread);
      float* sums = inputs + planes_ * input_stride_;
      Corner corners[kMaxTiles];
      for (int64_t i = 0; i < count; ++i) {
        corners[i] = corner(first + i);
        read_tile(frame, corners[i], inputs + i * input_pitch_);
      }

      const int64_t end = panels_.count * (cut + 1) / cuts_;
      for (int64_t panel = panels_.count * cut / cuts_; panel < end; panel += group_panels_) {
        const int64_t group_end = std::min(end, panel + group_panels_);
        multiply(frame, inputs, count, panel, group_end, sums);
        const int64_t column = panels_.first_column(panel);
        for (int64_t i = 0; i < count; ++i) {
          write_tile(frame, corners[i], sums + i * sum_pitch_, column,
                     panels_.first_column(group_end) - column);
        }
      }
    });
  }

 private:
  // A tile's first output pixel, and how many it has along each axis.
  struct Corner {
    int64_t image, y, x;
    int64_t lines, pixels;
  };

  // Threads share out the tiles if there are enough. Otherwise they share out the output channels,
  // and each transforms the input for itself.
  void cut_into_tasks(int threads) {
    const int64_t batch_bytes = std::max<int64_t>(320 << 10, kernels_.cpu.l2_bytes / 3);
    const int64_t fitting = std::clamp(batch_bytes / (4 * planes_ * depth_), kMinTiles, kMaxTiles);
    batches_ = std::max(tiles_ / fitting, ceil_div(tiles_, kMaxTiles));
    if (tiles_ >= threads * kMinTiles) {
      batches_ = round_up(batches_, threads);
    } else {
      cuts_ = std::min<int64_t>(panels_.count, threads);
    }
  }

  Corner corner(int64_t tile) const {
    const int64_t y = down_.first_pixel(tile / tiles_across_ % tiles_down_);
    const int64_t x = across_.first_pixel(tile % tiles_across_);
    return {tile / tiles_across_ / tiles_down_, y, x, down_.pixels_from(y), across_.pixels_from(x)};
  }

  void read_tile(const Frame& frame, const Corner& at, float* to) const {
    const float *base = frame.at(image_.ref()) + at.image * image_.strides[0],
                *zeros = frame.at(zeros_);
    const int64_t lines = down_.side(), width = across_.side();
    for (int64_t top = 0; top < down_.window.taps; top += down_.piece_taps()) {
      for (int64_t left = 0; left < across_.window.taps; left += 3, to += channels_) {
        const float* pixels[kMaxPlanes];
        for (int64_t i = 0; i < lines; ++i) {
          const int64_t y = down_.window.position(at.y, top + i);
          for (int64_t j = 0; j < width; ++j) {
            const int64_t x = across_.window.position(at.x, left + j);
            const bool inside =
                0 <= y && y < down_.window.in_size && 0 <= x && x < across_.window.in_size;
            pixels[i * width + j] =
                inside ? base + y * down_.in_pitch + x * across_.in_pitch : zeros;
          }
        }
        variant_.transform_input(pixels, {to, input_stride_, planes_, channels_});
      }
    }
  }

  void multiply(const Frame& frame, const float* inputs, int64_t count, int64_t first, int64_t end,
                float* sums) const {
    const float* rows[kMaxTiles];
    for (int64_t i = 0; i < count; ++i) rows[i] = inputs + i * input_pitch_;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const Segment segment{plane * input_stride_, depth_};
      for (int64_t panel = first; panel < end; ++panel) {
        const int64_t next = panel + 1 < end       ? panels_.offset(panel + 1, plane * depth_)
                             : plane + 1 < planes_ ? panels_.offset(first, (plane + 1) * depth_)
                                                   : panels_.offset(end % panels_.count);
        kernels_.multiply_panel({rows,
                                 {&segment, 1},
                                 frame.at(weights_) + panels_.offset(panel, plane * depth_),
                                 frame.at(weights_) + next,
                                 {sums + plane * sum_stride_ + (panel - first) * panels_.width,
                                  sum_pitch_, count, panels_.padded_width(panel)}});
      }
    }
  }

  void write_tile(const Frame& frame, const Corner& at, const float* sums, int64_t column,
                  int64_t columns) const {
    const int64_t first = at.image * down_.window.out_size * across_.window.out_size +
                          at.y * down_.out_pitch + at.x * across_.out_pitch;
    const TilePixels pixels{at.lines, down_.window.dilation * down_.out_pitch,
                            across_.window.dilation * across_.out_pitch};
    const auto block = [&](int64_t pixel, int64_t count) {
      const Block whole = epilogue_.output(frame, pixel, count);
      return Block{whole.data + column, whole.stride, count, columns};
    };
    variant_.transform_output({sums, sum_stride_}, block(first, at.pixels), pixels,
                              epilogue_.finish(frame).at(first, column));
    if (epilogue_.ends_in_registers()) return;
    const int64_t adjacent = pixels.pixel_pitch == 1 ? at.pixels : 1;
    for (int64_t line = 0; line < at.lines; ++line) {
      for (int64_t x = 0; x < at.pixels; x += adjacent) {
        const int64_t pixel = first + line * pixels.line_pitch + x * pixels.pixel_pitch;
        epilogue_.apply(frame, block(pixel, adjacent), pixel, column);
      }
    }
  }

  const Kernels& kernels_;
  const WinogradKernels& variant_;
  TiledAxis down_, across_;
  View image_;
  int64_t channels_, depth_, planes_;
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
      op.window.rank() > 2 || weight.dim(0).value() < 4) {
    return false;
  }
  // Transformed weights are floats, and several times as many. A compressed one must be small.
  constexpr int64_t kMaxCompressedElements = 64 * 64 * 9;
  const std::optional<StoredWeight> stored = stored_weight(weight);
  if (stored && stored->kind != StoredWeight::Kind::kFloats &&
      stored->elements.size() > kMaxCompressedElements) {
    return false;
  }
  const std::optional<Tiling> tiling =
      choose_tiling(planner, ImageWindow(node, op.window, kernel_shape(weight)), sizes_of(weight),
                    node.result().dim(0).value());
  if (!tiling) return false;
  const WinogradKernels& variant = *tiling->variant;
  Step step{.kernel = "winograd" + std::to_string(variant.tile) + (variant.axes == 1 ? "x1" : "")};
  step.run = Winograd(planner, *tiling, node, step);
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_winograd_rules(RuleTable& rules) { rules.add(plan_winograd); }

}  // namespace pippin::cpu
