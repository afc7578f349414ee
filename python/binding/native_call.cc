#include "native_call.h"

#include <atomic>
#include <mutex>
#include <thread>

namespace pippin::python {
namespace {

namespace nb = nanobind;
using Clock = std::chrono::steady_clock;

// Taking the GIL from a busy thread costs 5 ms, so it is done seldom.
constexpr auto kSignalInterval = std::chrono::milliseconds(100);

std::atomic<unsigned long> main_thread = 0;  // The only one that Python runs handlers on.

// Counts the threads that are in the middle of a step. A fork closes it, and waits for those.
class Gate {
 public:
  void enter() {
    const std::lock_guard lock(mutex_);
    ++inside_;
  }
  void leave() { --inside_; }
  bool is_closed() const { return closed_.load(std::memory_order_relaxed); }

  void close() {
    mutex_.lock();
    closed_ = true;
    while (inside_ > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  void open() {
    closed_ = false;
    mutex_.unlock();
  }

 private:
  std::mutex mutex_;
  std::atomic<int> inside_ = 0;
  std::atomic<bool> closed_ = false;
};

Gate gate;

}  // namespace

NativeCall::NativeCall()
    : next_look_(PyThread_get_thread_ident() == main_thread ? Clock::now() + kSignalInterval
                                                            : Clock::time_point::max()) {
  gate.enter();
}

NativeCall::~NativeCall() { gate.leave(); }

bool NativeCall::should_stop() {
  if (has_raised_) return true;
  const bool looks = Clock::now() >= next_look_;
  if (!looks && !gate.is_closed()) return false;
  gate.leave();  // A handler may fork, too.
  if (looks) {
    const nb::gil_scoped_acquire held;
    has_raised_ = PyErr_CheckSignals() != 0;  // The exception stays set until the call returns.
    next_look_ = Clock::now() + kSignalInterval;
  }
  gate.enter();
  return has_raised_;
}

void bind_native_calls(nb::module_& module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  module.def("before_fork", [] { gate.close(); }, nb::call_guard<nb::gil_scoped_release>());
  module.def("after_fork_in_parent", [] { gate.open(); });
  module.def("after_fork_in_child", [] {
    main_thread = PyThread_get_thread_ident();
    gate.open();
  });
}

}  // namespace pippin::python
