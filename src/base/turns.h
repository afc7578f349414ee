// A lock that neither a fork nor a cancelled call has to wait for.
#pragma once

#include <atomic>
#include <mutex>

namespace pippin {

// Changes in the child of a fork, which has none of its parent's threads.
int process_generation();

// Lets one thread at a time use something. In the child of a fork, nobody has the turn.
class Turns {
 public:
  Turns();
  ~Turns();

  // Throws Cancelled if the thread's work is cancelled while it waits.
  [[nodiscard]] std::unique_lock<std::timed_mutex> take();

 private:
  struct Lock;
  std::atomic<Lock*> lock_;
};

}  // namespace pippin
