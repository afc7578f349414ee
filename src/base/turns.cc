#include "base/turns.h"

#include <pthread.h>

#include <chrono>
#include <memory>

#include "base/cancellation.h"

namespace pippin {

int process_generation() {
  static std::atomic<int> generation = 0;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

struct Turns::Lock {
  std::timed_mutex mutex;
  const int generation = process_generation();
  std::unique_ptr<Lock> inherited;  // The thread that forked may have yet to unlock it.
};

Turns::Turns() : lock_(new Lock()) {}
Turns::~Turns() { delete lock_.load(); }

std::unique_lock<std::timed_mutex> Turns::take() {
  if (Lock* inherited = lock_; inherited->generation != process_generation()) {
    auto own = std::make_unique<Lock>();
    if (lock_.compare_exchange_strong(inherited, own.get())) {
      own.release()->inherited.reset(inherited);
    }
  }
  constexpr auto kPatience = std::chrono::milliseconds(10);
  std::unique_lock turn(lock_.load()->mutex, std::try_to_lock);
  while (!turn && !turn.try_lock_until(std::chrono::system_clock::now() + kPatience)) {
    throw_if_cancelled();
  }
  return turn;
}

}  // namespace pippin
