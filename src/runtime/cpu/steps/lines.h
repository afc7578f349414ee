// Steps that make a channels-last image a line at a time. Where one feeds the next through an image
// too large for the cache, they run as one pipeline that holds only a few lines of it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/cpu/plan.h"
#include "runtime/cpu/steps/image.h"

namespace pippin::cpu {

struct Line {
  int64_t y = 0;
  int64_t first_pixel = 0;               // Counted through the whole batch.
  std::span<const float* const> inputs;  // The lines under the window, padding left out.
  int64_t first_tap = 0;                 // The tap that meets the first of them.
  int64_t pixel_stride = 0;
  Block out;  // A row per pixel.
  float* scratch = nullptr;
};

struct LineStage {
  static constexpr int64_t kMaxTaps = 64;

  // [batch, height, width, channels]. A stage that finds its operands by itself leaves this
  // undefined, and can only begin a pipeline.
  View input;
  WindowAxis window;  // From line to line.
  int64_t batch = 1;
  int64_t width = 1;
  View output;  // A row per pixel.
  int64_t weight_bytes = 0;
  int64_t scratch_floats = 0;
  int64_t cycles = 0;  // Roughly, for the whole image.
  std::function<void(const Frame&, const Line&)> make_line;
};

// Makes `step` run the stage by itself, unless it is fused later.
void run_lines(LineStage stage, int threads, Step& step);

std::vector<Step> fuse_lines(std::vector<Step> steps, const std::vector<Buffer>& buffers,
                             const Cpu& cpu, int threads);

}  // namespace pippin::cpu
