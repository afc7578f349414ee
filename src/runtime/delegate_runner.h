// The session's side of a partition's edge.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/delegate.h"

namespace pippin {

// Runs one partition on a delegate, which it trusts with nothing: it picks and loads the variant,
// converts to and from the ports, and checks what comes back.
class DelegateRunner {
 public:
  // Loads the first variant; the others wait until their sizes arrive. The arguments must outlive
  // the runner.
  DelegateRunner(const Delegate& delegate, const Graph& graph, std::span<const Variant> variants);

  // Why the first variant did not load, if it did not.
  const std::optional<std::string>& load_failure() const { return loaded_.front().failure; }

  // Returns why the CPU must run this call, or nothing if `outputs` now holds the results. It
  // reuses the tensors there, as the CPU executor does.
  std::optional<std::string> run(std::span<const Tensor> inputs, Tensors& outputs,
                                 const Bindings& bindings);

  // For the variant that was last chosen.
  std::string describe_devices() const;

 private:
  struct Loaded {
    std::unique_ptr<Executable> executable;
    std::optional<std::string> failure;
  };

  void load(size_t variant);
  std::optional<std::string> prepare(const Bindings& bindings);
  const Ints& port_shape(const Ints& shape);  // Valid until the next call.
  std::optional<std::string> pass_inputs(std::span<const Tensor> inputs);
  void offer_outputs(Tensors& outputs);
  std::optional<std::string> take_outputs(Tensors& outputs);

  const Delegate& delegate_;
  const Graph& graph_;
  std::span<const Variant> variants_;
  std::vector<Loaded> loaded_;

  // What follows from the sizes of the last call.
  std::optional<Bindings> sizes_;
  std::optional<std::string> refusal_;
  size_t variant_ = 0;
  std::vector<Ints> input_port_shapes_;
  std::vector<Ints> output_port_shapes_;
  std::vector<Ints> output_shapes_;

  Ints port_shape_;
  Tensors converted_inputs_;
  Tensors port_inputs_;
  Tensors port_outputs_;
};

}  // namespace pippin
