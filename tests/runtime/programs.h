// Small programs, partitioned by hand, and a delegate that can be made to misbehave.
#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "runtime/session.h"

namespace pippin::test {

Model model_of(std::string_view text);

// Nodes whose source is called "delegated" go to Core ML, with one variant for each of `sizes`.
// Those called "unlisted" are in no partition. Floats cross its edge as f32, and all else as i32.
Program partitioned(Model model, const std::vector<std::vector<Variant::SizeRange>>& sizes = {{}});

// Computes with the reference kernels, and checks that it is given what its ports say.
struct FakeDelegate : Delegate {
  Backend backend() const override { return Backend::kCoreMl; }
  std::string name() const override { return "Fake"; }
  std::optional<std::string> unavailable_reason() const override { return unavailable; }
  std::unique_ptr<Executable> load(const Graph& graph, const Variant& variant) const override;

  std::optional<std::string> unavailable;
  std::function<void(const Variant&)> on_load;
  std::function<void(std::span<Tensor> outputs)> after_run;
  bool computes = true;  // Otherwise it leaves the outputs as they arrive.
  mutable std::atomic<int> loads = 0;
  mutable std::atomic<int> calls = 0;
};

}  // namespace pippin::test
