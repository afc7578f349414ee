#include "runtime/delegate.h"

#include <algorithm>

#include "runtime/apple/delegates.h"

namespace pippin {

Ints port_shape(const Ints& shape) {
  constexpr size_t kMaxPortRank = 5;
  if (shape.empty()) return {1};
  const auto kept = shape.end() - static_cast<int64_t>(std::min(shape.size(), kMaxPortRank) - 1);
  Ints merged = {element_count({shape.begin(), kept})};
  merged.insert(merged.end(), kept, shape.end());
  return merged;
}

Delegates system_delegates() { return {make_coreml_delegate(), make_mps_delegate()}; }

}  // namespace pippin
