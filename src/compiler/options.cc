#include "compiler/options.h"

namespace pippin {

EnumNames enum_names(PrecisionMode) {
  static constexpr std::string_view kNames[] = {"auto", "fp16", "fp32", "mixed"};
  return kNames;
}

}  // namespace pippin
