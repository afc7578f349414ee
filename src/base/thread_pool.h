#pragma once

#include <cstdint>
#include <memory>

namespace pippin {

// The cores that this process may use, given its affinity and CPU quota.
int available_cores();

// Workers that share loops with their caller. One thread at a time may use a pool.
class ThreadPool {
 public:
  explicit ThreadPool(int threads = 0);  // Counting the caller; 0 means `available_cores()`.
  ~ThreadPool();

  int size() const;

  // Calls body(task, thread) for each task in [0, count), and returns when all are done. `thread`
  // is below size(). It allocates nothing, and rethrows the first exception.
  template <class Body>
  void parallel_for(int64_t count, const Body& body) {
    run(count, &body, [](const void* erased, int64_t task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

 private:
  void run(int64_t count, const void* body, void (*call)(const void*, int64_t, int));

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pippin
