#include "analysis/timing.h"

#include <algorithm>

#include "analysis/json.h"
#include "analysis/table.h"
#include "base/format.h"

namespace pippin {
namespace {

Profile profile_steps(Session& session, const Tensors& inputs) {
  constexpr int kRuns = 5;
  Profile best;
  for (int run = 0; run < kRuns; ++run) {
    Profile steps;
    session.run(inputs, &steps);
    if (steps.size() != best.size()) best = steps;
    for (size_t i = 0; i < steps.size(); ++i)
      best[i].seconds = std::min(best[i].seconds, steps[i].seconds);
  }
  return best;
}

std::string layer_of(const cpu::StepProfile& step) { return step.source ? step.source->name : ""; }

double gflops_of(const cpu::StepProfile& step) {
  return step.seconds > 0 ? static_cast<double>(step.flops) / step.seconds / 1e9 : 0;
}

}  // namespace

Timing time_session(Session& session, const Tensors& inputs, const TimingOptions& options) {
  const auto timed_run = [&] {
    const Stopwatch stopwatch;
    session.run(inputs);
    return stopwatch.elapsed_ms();
  };
  Timing timing;
  timing.first_run_ms = timed_run();
  for (int i = 0; i < options.warmup; ++i) timed_run();

  constexpr int kFewestRuns = 5;
  const int runs = options.runs > 0 ? options.runs : kFewestRuns;
  const double budget_ms = options.runs > 0 ? 0 : options.seconds * 1000;
  std::vector<double> times;
  const Stopwatch total;
  while (std::ssize(times) < runs || total.elapsed_ms() < budget_ms) times.push_back(timed_run());
  std::sort(times.begin(), times.end());
  timing.runs = static_cast<int>(times.size());
  timing.min_ms = times.front();
  timing.median_ms = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  timing.p90_ms = times[times.size() * 9 / 10];
  if (options.profile) timing.steps = profile_steps(session, inputs);
  return timing;
}

std::string to_string(const Timing& timing) {
  double total = 0;
  for (const cpu::StepProfile& step : timing.steps) total += step.seconds;
  Table table{{"ms", "share", "GFLOP/s", "kernel", "layer"}};
  for (const cpu::StepProfile& step : timing.steps) {
    table.push_back({fmt::format("{:.3f}", step.seconds * 1000),
                     fmt::format("{:.1f}%", 100 * step.seconds / total),
                     fmt::format("{:.1f}", gflops_of(step)), step.kernel, layer_of(step)});
  }
  return fmt::format(
      "{}median {:.3f} ms (min {:.3f}, 90th percentile {:.3f}; {} on {})\n"
      "load {:.1f} ms, first run {:.1f} ms\n",
      timing.steps.empty() ? "" : format_table(table), timing.median_ms, timing.min_ms,
      timing.p90_ms, count_of(timing.runs, "run"), count_of(timing.threads, "thread"),
      timing.load_ms, timing.first_run_ms);
}

std::string to_json(const Timing& timing) {
  JsonValue json{{"median_ms", timing.median_ms},
                 {"min_ms", timing.min_ms},
                 {"p90_ms", timing.p90_ms},
                 {"load_ms", timing.load_ms},
                 {"first_run_ms", timing.first_run_ms},
                 {"runs", timing.runs},
                 {"threads", timing.threads}};
  JsonValue steps = JsonValue::array();
  for (const cpu::StepProfile& step : timing.steps) {
    steps.push({{"layer", layer_of(step)},
                {"kernel", step.kernel},
                {"ms", step.seconds * 1000},
                {"flops", step.flops},
                {"gflops", gflops_of(step)}});
  }
  if (!timing.steps.empty()) json.set("profile", steps);
  return json.dump();
}

std::string to_chrome_trace(const Timing& timing) {
  JsonValue events = JsonValue::array();
  for (const cpu::StepProfile& step : timing.steps) {
    events.push({{"name", step.source ? layer_of(step) : step.kernel},
                 {"cat", step.kernel},
                 {"ph", "X"},
                 {"ts", step.start_seconds * 1e6},
                 {"dur", step.seconds * 1e6},
                 {"pid", 0},
                 {"tid", 0},
                 {"args", {{"kernel", step.kernel}, {"gflops", gflops_of(step)}}}});
  }
  return JsonValue{{"traceEvents", events}}.dump();
}

}  // namespace pippin
