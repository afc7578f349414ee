// The delegates that reach Apple's frameworks. They can be made on any system, and say why they are
// unavailable. None of this has run on Apple hardware: see docs/shipping.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/delegate.h"

namespace pippin {

// The values are MLComputeUnits.
enum class ComputeUnits : uint8_t { kCpuOnly, kCpuAndGpu, kAll, kCpuAndNeuralEngine };

struct CoreMlOptions {
  ComputeUnits compute_units = ComputeUnits::kAll;

  // Where compiled models are kept. If empty: $PIPPIN_COREML_CACHE, or ~/Library/Caches/pippin.
  std::string cache_folder;
  uint64_t cache_bytes = uint64_t{4} << 30;  // Beyond this, the least recently used go.
};

std::shared_ptr<const Delegate> make_coreml_delegate(CoreMlOptions options = {});
std::shared_ptr<const Delegate> make_mps_delegate();

}  // namespace pippin
