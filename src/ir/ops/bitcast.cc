#include "ir/ops/bitcast.h"

#include "base/require.h"

namespace pippin {

TensorType Bitcast::infer(const TensorType& x) const {
  require(size_of(to) == size_of(x.dtype) && to != DType::kBool, "cannot read the bits of {} as {}",
          x, to);
  return {to, x.shape};
}

}  // namespace pippin
