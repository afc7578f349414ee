#include "runtime/apple/compute_plan.h"

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "base/require.h"
#include "runtime/apple/coreml_api.h"
#include "runtime/apple/foundation.h"

namespace pippin::apple {
namespace {

constexpr auto kPatience = std::chrono::minutes(2);

// The handler owns a share of this, since it may be called after the wait has been given up.
struct Answer {
  std::mutex mutex;
  std::condition_variable arrived;
  bool is_ready = false;
  Retained plan;
  Retained error;
};
using Share = std::shared_ptr<Answer>;

void receive(void* context, Id plan, Id error) {
  const std::unique_ptr<Share> share(static_cast<Share*>(context));
  Answer& answer = **share;
  const std::lock_guard lock(answer.mutex);
  answer.plan = Retained(plan);
  answer.error = Retained(error);
  answer.is_ready = true;
  answer.arrived.notify_all();
}

Retained load_plan(const std::string& compiled_model, Id configuration) {
  const Id url = ns_url(compiled_model);
  const auto answer = std::make_shared<Answer>();
  auto share = std::make_unique<Share>(answer);
  CoreMlApi::PlanHandler handler(receive, share.get());
  coreml().load_plan(url, configuration, &handler);
  std::ignore = share.release();  // A call that raises never runs the handler.

  std::unique_lock lock(answer->mutex);
  require(answer->arrived.wait_for(lock, kPatience, [&] { return answer->is_ready; }),
          "MLComputePlan did not answer");
  const Retained error = std::move(answer->error);
  require_object(answer->plan, "make a compute plan", error);
  return std::move(answer->plan);
}

std::string_view device_name(Id device) {
  if (is_a(device, "MLNeuralEngineComputeDevice")) return "Neural Engine";
  return is_a(device, "MLGPUComputeDevice") ? "GPU" : "CPU";
}

}  // namespace

std::string describe_compute_plan(const std::string& compiled_model, Id configuration) {
  const CoreMlApi& api = coreml();
  std::map<std::string_view, int, std::greater<>> counts;
  guarded([&] {
    if (const auto gap = api.load_plan.find_gap()) {
      fail("MLComputePlan {}",
           find_os_gap(api.load_plan.since).value_or("cannot be used: " + *gap));
    }
    const Retained plan = load_plan(compiled_model, configuration);
    const Id functions = api.functions(api.program(api.plan_structure(plan)));
    const Id main = foundation().dictionary_item(functions, ns_string("main"));
    for (const Id operation : items_of(api.operations(api.block(main)))) {
      // A constant has no device.
      if (const Id device = api.preferred_device(api.plan_usage(plan, operation))) {
        ++counts[device_name(device)];
      }
    }
  });
  require(!counts.empty(), "the compute plan places nothing");
  std::vector<std::string> parts;
  for (const auto& [device, count] : counts) {
    parts.push_back(format_text("{} on the {}", count_of(count, "operation"), device));
  }
  return join(parts);
}

}  // namespace pippin::apple
