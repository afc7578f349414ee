#include "runtime/session.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "analysis/inputs.h"
#include "analysis/simulator.h"
#include "binding.h"
#include "runtime/apple/delegates.h"

namespace pippin::python {
namespace {

struct RunOptions {
  std::string function;
  int threads = 0;
  bool simulate = false;
  int compute_units = static_cast<int>(ComputeUnits::kAll);
  Path cache_folder;

  SessionOptions resolve() const {
    const CoreMlOptions core_ml{static_cast<ComputeUnits>(compute_units), cache_folder.native()};
    SessionOptions options{function, threads};
    options.delegates = {simulate ? make_coreml_simulator(threads) : make_coreml_delegate(core_ml),
                         make_mps_delegate()};
    return options;
  }
};

// Marks a session as in use. A fork waits until none is: its child would inherit locks that no
// thread is left to release, and half-made plans.
class Running {
 public:
  Running() {
    const std::lock_guard lock(gate);
    ++count;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { --count; }

  static void pause_all() {
    gate.lock();
    while (count > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  static void resume_all() { gate.unlock(); }

 private:
  static inline std::mutex gate;
  static inline std::atomic<int> count = 0;
};

// Calls run without the GIL, so they take turns here.
class SharedSession {
 public:
  SharedSession(const LoadedModel& loaded, const RunOptions& options)
      : path_(loaded.path), session_(runnable(loaded), options.resolve()) {}

  nb::list run(const NamedArrays& arrays) {
    const Tensors outputs = in_turn([&] {
      return about_file(path_, [&] {
        Notes ignored;
        return session_.run(conform_inputs(session_.function(), borrow(arrays), ignored));
      });
    });
    nb::list results;
    for (const Tensor& output : outputs) results.append(to_numpy(output));
    return results;
  }

  void reset_state() {
    in_turn([&] { session_.reset_state(); });
  }

  nb::list placements() {
    nb::list described;
    for (const Placement& placement : in_turn([&] { return session_.placements(); })) {
      described.append(nb::make_tuple(to_python(to_string(placement.compiled_for)),
                                      to_python(to_string(placement.ran_on)), placement.delegate,
                                      to_python(placement.reason)));
    }
    return described;
  }

 private:
  template <class Work>
  std::invoke_result_t<Work> in_turn(const Work& work) {
    const nb::gil_scoped_release released;
    const Running running;
    const std::lock_guard lock(mutex_);
    return work();
  }

  std::string path_;
  Session session_;
  std::mutex mutex_;
};

std::vector<std::string> available_backends() {
  std::vector<std::string> names;
  for (const auto& delegate : system_delegates()) {
    if (!delegate->unavailable_reason()) names.emplace_back(to_string(delegate->backend()));
  }
  names.emplace_back(to_string(Backend::kCpu));
  return names;
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<RunOptions>(module, "RunOptions")
      .def(nb::init<std::string, int, bool>())
      .def_ro("function", &RunOptions::function)
      .def_rw("compute_units", &RunOptions::compute_units)
      .def_rw("cache_folder", &RunOptions::cache_folder);
  nb::class_<SharedSession>(module, "Session")
      .def(nb::init<const LoadedModel&, const RunOptions&>(), WithoutGil())
      .def("run", &SharedSession::run)
      .def("reset_state", &SharedSession::reset_state)
      .def("placements", &SharedSession::placements);
  module.def("pause_runs", Running::pause_all, WithoutGil());
  module.def("resume_runs", Running::resume_all);
  module.def("available_backends", available_backends);
}

}  // namespace pippin::python
