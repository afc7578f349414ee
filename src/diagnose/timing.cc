#include "diagnose/timing.h"

#include <algorithm>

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

}  // namespace pippin
