// Stopping long work between its steps.
#pragma once

#include <functional>
#include <stdexcept>

namespace pippin {

// Not an Error, so that code which recovers from bad input lets it pass.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the call was cancelled") {}
};

// While this lives, the thread's work asks `should_stop` between its steps. Scopes nest.
class CancelScope {
 public:
  explicit CancelScope(std::function<bool()> should_stop);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  friend void throw_if_cancelled();

  std::function<bool()> should_stop_;
  const CancelScope* outer_;
};

// The thread may also be kept here while another one forks, so it must hold no lock but a turn
// (base/turns.h), and what it shares with other threads must be fit for use.
void throw_if_cancelled();

}  // namespace pippin
