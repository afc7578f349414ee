#include "runtime/overlay.h"

namespace pippin {

EnumNames enum_names(Backend) {
  static constexpr std::string_view kNames[] = {"cpu", "coreml", "mps"};
  return kNames;
}

EnumNames enum_names(Precision) {
  static constexpr std::string_view kNames[] = {"fp16", "fp32", "per_node"};
  return kNames;
}

}  // namespace pippin
