#include "runtime/cpu/steps/lines.h"

#include <algorithm>
#include <array>

#include "base/format.h"

namespace pippin::cpu {
namespace {

using Stages = std::vector<std::shared_ptr<const LineStage>>;

constexpr int kMaxStages = 8;
constexpr int64_t kMinWidth = 16;
constexpr double kMaxRepeatedWork = 0.06;

int64_t line_floats(const LineStage& stage) {
  return round_up(stage.width * stage.output.shape[1], 16) + 16;  // Lines avoid each other's sets.
}

// Runs stages for a range of the last one's lines. Each stage but the last writes to a ring of as
// many lines as the next one's window spans.
class Pipeline {
 public:
  Pipeline(const Stages& stages, const Frame& frame, float* scratch)
      : stages_(stages), frame_(frame) {
    for (size_t s = 0; s + 1 < stages.size(); ++s) {
      rings_[s] = {scratch, line_floats(*stages[s]), stages[s + 1]->window.span()};
      scratch += rings_[s].pitch * rings_[s].lines;
    }
    scratch_ = scratch;
  }

  void run(int64_t begin, int64_t end) {
    const int last = static_cast<int>(stages_.size()) - 1;
    const int64_t height = stages_[last]->window.out_size;
    for (int64_t line = begin; line < end; ++line) {
      if (line % height == 0) next_lines_.fill(0);
      image_ = line / height;
      make_line(last, line % height);
    }
  }

 private:
  struct Ring {
    float* data;
    int64_t pitch, lines;
    float* line(int64_t y) const { return data + y % lines * pitch; }
  };

  // Brings the ring of stage `s` up to line `last`, leaving out those before `first`.
  void fill_ring(int s, int64_t first, int64_t last) {
    for (int64_t y = std::max(first, next_lines_[s]); y <= last; ++y) make_line(s, y);
    next_lines_[s] = std::max(next_lines_[s], last + 1);
  }

  void make_line(int s, int64_t y) {
    const LineStage& stage = *stages_[s];
    const WindowAxis& window = stage.window;
    const View &input = stage.input, &output = stage.output;
    Line line{
        .y = y, .first_pixel = (image_ * window.out_size + y) * stage.width, .scratch = scratch_};

    if (s > 0) {
      fill_ring(s - 1, window.position(y, 0),
                std::min(window.position(y, window.taps - 1), window.in_size - 1));
    }
    const float* inputs[LineStage::kMaxTaps];
    if (input.defined()) {
      size_t count = 0;
      for (int64_t tap = 0; tap < window.taps; ++tap) {
        const int64_t at = window.position(y, tap);
        if (at < 0 || at >= window.in_size) continue;
        if (count == 0) line.first_tap = tap;
        inputs[count++] =
            s > 0 ? rings_[s - 1].line(at)
                  : frame_.at(input.ref()) + image_ * input.strides[0] + at * input.strides[1];
      }
      line.inputs = {inputs, count};
      line.pixel_stride = s > 0 ? input.shape[3] : input.strides[2];
    }

    const int64_t channels = output.shape[1];
    line.out = s + 1 < stages_.size()
                   ? Block{rings_[s].line(y), channels, stage.width, channels}
                   : Block{frame_.at(output.ref()) + line.first_pixel * output.strides[0],
                           output.strides[0], stage.width, channels};
    stage.make_line(frame_, line);
  }

  const Stages& stages_;
  const Frame& frame_;
  float* scratch_;  // For whichever stage is making a line.
  int64_t image_ = 0;
  std::array<Ring, kMaxStages> rings_{};
  std::array<int64_t, kMaxStages> next_lines_{};
};

int64_t ring_floats(const Stages& stages) {
  int64_t total = 0;
  for (size_t s = 0; s + 1 < stages.size(); ++s) {
    total += line_floats(*stages[s]) * stages[s + 1]->window.span();
  }
  return total;
}

// The share of the work that each cut between two tasks adds: both make the lines around it.
double repeated_work(const Stages& stages) {
  double repeated = 0, total = 0;
  int64_t shared_lines = 0;
  for (size_t s = stages.size(); s-- > 0;) {
    const LineStage& stage = *stages[s];
    const WindowAxis& window = stage.window;
    repeated += static_cast<double>(stage.cycles) * shared_lines / (stage.batch * window.out_size);
    total += stage.cycles;
    shared_lines = std::max<int64_t>(0, (shared_lines - 1) * window.stride + window.span());
  }
  return repeated / std::max(total, 1.0);
}

void run_pipeline(const Stages& stages, int threads, Step& step) {
  const int64_t lines = stages.back()->batch * stages.back()->window.out_size;
  int64_t cycles = 0, scratch_floats = 0;
  for (const auto& stage : stages) {
    cycles += stage->cycles;
    scratch_floats = std::max(scratch_floats, stage->scratch_floats);
  }
  int64_t tasks = task_count(threads, lines, cycles);
  if (repeated_work(stages) > 0) tasks = std::min<int64_t>(tasks, threads);
  step.scratch_floats = ring_floats(stages) + scratch_floats;
  step.choice = format_text("{} in {}", count_of(lines, "line"), count_of(tasks, "task"));
  if (stages.size() > 1) step.choice += ", rings of " + byte_size(ring_floats(stages) * 4);
  step.run = [=](const Frame& frame) {
    frame.split(lines, tasks, [&](int64_t begin, int64_t end, int thread) {
      Pipeline(stages, frame, frame.scratch(thread)).run(begin, end);
    });
  };
}

// Whether `consumer` takes exactly the image that `producer` makes.
bool feeds(const LineStage& producer, const LineStage& consumer) {
  const View& image = consumer.input;
  const Ints shape = {producer.batch, producer.window.out_size, producer.width,
                      producer.output.shape[1]};
  return image.buffer == producer.output.buffer && image.shape == shape && image.is_dense() &&
         producer.output.is_dense() && image.offset == producer.output.offset;
}

bool is_worth_fusing(const Stages& stages, const Cpu& cpu, int threads) {
  const int64_t min_image_bytes = cpu.l2_bytes / 2;  // A smaller image stays in the cache anyway.
  const int64_t max_working_bytes =
      cpu.l2_bytes * 5 / 8;  // A pipeline's lines and weights must too.
  const LineStage& producer = *stages[stages.size() - 2];
  int64_t working_bytes = ring_floats(stages) * 4;
  for (const auto& stage : stages) working_bytes += stage->weight_bytes;
  return stages.size() <= kMaxStages && producer.output.size() * 4 >= min_image_bytes &&
         working_bytes <= max_working_bytes && stages.back()->width >= kMinWidth / 2 &&
         producer.width >= kMinWidth &&
         stages.back()->batch * stages.back()->window.out_size >= 4 * threads &&
         repeated_work(stages) * (threads - 1) <= kMaxRepeatedWork;
}

}  // namespace

void run_lines(LineStage stage, int threads, Step& step) {
  step.use(stage.input);
  step.stage = std::make_shared<const LineStage>(std::move(stage));
  run_pipeline({step.stage}, threads, step);
}

std::vector<Step> fuse_lines(std::vector<Step> steps, const std::vector<Buffer>& buffers,
                             const Cpu& cpu, int threads) {
  std::vector<int> uses(buffers.size());
  for (const Step& step : steps) {
    for (const int buffer : step.buffers) ++uses[buffer];
  }

  std::vector<Step> fused;
  Stages stages;  // Those of the last step in `fused`.
  for (Step& step : steps) {
    if (step.stage && !stages.empty() && feeds(*stages.back(), *step.stage)) {
      const int between = step.stage->input.buffer;
      stages.push_back(step.stage);
      if (uses[between] == 2 && buffers[between].kind == Buffer::Kind::kArena &&
          is_worth_fusing(stages, cpu, threads)) {
        Step& whole = fused.back();
        whole.kernel += " | " + step.kernel;
        whole.flops += step.flops;
        whole.buffers.insert(whole.buffers.end(), step.buffers.begin(), step.buffers.end());
        std::erase(whole.buffers, between);
        whole.in_place = step.in_place;
        run_pipeline(stages, threads, whole);
        continue;
      }
    }
    stages = step.stage ? Stages{step.stage} : Stages{};
    fused.push_back(std::move(step));
  }
  return fused;
}

}  // namespace pippin::cpu
