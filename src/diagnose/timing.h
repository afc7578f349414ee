// Measuring how long a session takes.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace pippin {

class Stopwatch {
 public:
  double elapsed_ms() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct TimingOptions {
  int runs = 0;  // 0 means as many as fit in `seconds`, and at least five.
  double seconds = 1;
  int warmup = 3;  // After the first run, which plans and packs weights.
  bool profile = false;
};

struct Timing {
  int threads = 0;
  int runs = 0;
  double load_ms = 0;  // The caller fills this in, and `threads`.
  double first_run_ms = 0;
  double median_ms = 0;
  double min_ms = 0;
  double p90_ms = 0;
  Profile steps;  // The fastest of a few further runs, for each step.
};

Timing time_session(Session& session, const Tensors& inputs, const TimingOptions& options);

}  // namespace pippin
