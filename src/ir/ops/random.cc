#include "ir/ops/random.h"

#include "base/require.h"

namespace pippin {

EnumNames enum_names(RandomKind) {
  static constexpr std::string_view kNames[] = {"random_uniform", "random_normal"};
  return kNames;
}

TensorType Random::infer() const {
  require(stream >= 0 && seed >= kNoSeed, "stream {} or seed {} is negative", stream, seed);
  return {DType::kF32, shape};
}

}  // namespace pippin
