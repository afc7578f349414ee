// Constants in the form that the kernels want, shared by every plan that needs them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/tensor.h"
#include "runtime/cpu/kernels/kernels.h"

namespace pippin::cpu {

// Says what a weight is made from, and how.
struct WeightKey {
  std::string text;
  Tensors sources;  // `text` mentions their addresses, so they must outlive the weight.

  void add(int64_t number) { text.append(reinterpret_cast<const char*>(&number), sizeof number); }
  void add(const Ints& numbers);
  void add(const Tensor& source);
};

using Weight = std::shared_ptr<const Tensor>;

class WeightCache {
 public:
  explicit WeightCache(const Kernels& kernels, bool is_for_one_run = false)
      : kernels_(kernels), is_for_one_run_(is_for_one_run) {}

  const Kernels& kernels() const { return kernels_; }
  // Whether making a weight counts towards the cost of the step that reads it.
  bool is_for_one_run() const { return is_for_one_run_; }

  // Calls `make` unless the weight exists. A weight lasts as long as some plan holds it.
  Weight get(WeightKey key, const std::function<Tensor()>& make);

  // Uninitialised elements, aligned to a cache line, for `make` to fill.
  Tensor allocate(int64_t count, DType dtype = DType::kF32);

 private:
  const Kernels& kernels_;
  bool is_for_one_run_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Tensor>> weights_;
  size_t next_sweep_ = 256;

  // Weights are cut from huge pages in the order in which they are made, and so run.
  std::shared_ptr<std::byte> chunk_;
  int64_t chunk_used_ = 0;
  int64_t chunk_size_ = 0;
  int64_t allocated_ = 0;
};

}  // namespace pippin::cpu
