// The memory that plans take turns to use.
#pragma once

#include <memory>

#include "runtime/spare_tensors.h"

namespace pippin::cpu {

class Arena {
 public:
  std::byte* reserve(int64_t bytes);

 private:
  std::shared_ptr<std::byte> block_;
  int64_t bytes_ = -1;
};

// Executors that never run at the same time can share one.
struct Workspace {
  Arena arena;          // For the values inside a plan.
  SpareTensors spares;  // For its results.
};

}  // namespace pippin::cpu
