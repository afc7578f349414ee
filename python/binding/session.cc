#include "runtime/session.h"

#include <mutex>

#include "analysis/inputs.h"
#include "analysis/simulator.h"
#include "binding.h"

namespace pippin::python {
namespace {

// Calls run without the GIL, so they take turns here.
class SharedSession {
 public:
  SharedSession(const LoadedModel& loaded, const std::string& function, int threads, bool simulate)
      : path_(loaded.path), session_(runnable(loaded), options(function, threads, simulate)) {}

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
  static SessionOptions options(const std::string& function, int threads, bool simulate) {
    SessionOptions options{function, threads};
    if (simulate)
      options.delegates.insert(options.delegates.begin(), make_coreml_simulator(threads));
    return options;
  }

  template <class Work>
  std::invoke_result_t<Work> in_turn(const Work& work) {
    const nb::gil_scoped_release released;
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
  nb::class_<SharedSession>(module, "Session")
      .def(nb::init<const LoadedModel&, const std::string&, int, bool>(), WithoutGil())
      .def("run", &SharedSession::run)
      .def("reset_state", &SharedSession::reset_state)
      .def("placements", &SharedSession::placements);
  module.def("available_backends", available_backends);
}

}  // namespace pippin::python
