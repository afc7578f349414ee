// Work that runs without the GIL, and how Ctrl-C and forks reach it.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>

#include "base/cancellation.h"

namespace pippin::python {

// While this lives the GIL is released, and between steps of the work:
// - the main thread runs Python's signal handlers, and one that raises cancels the work;
// - the thread pauses for another's fork, whose child would otherwise inherit its locks.
class NativeCall {
 public:
  NativeCall();
  NativeCall(const NativeCall&) = delete;
  NativeCall& operator=(const NativeCall&) = delete;
  ~NativeCall();

 private:
  bool should_stop();

  nanobind::gil_scoped_release released_;
  CancelScope scope_{[this] { return should_stop(); }};
  std::chrono::steady_clock::time_point next_look_;
  bool has_raised_ = false;
};

void bind_native_calls(nanobind::module_& module);

}  // namespace pippin::python
