#include "ir/ops/solve.h"

#include "ir/ops/checks.h"

namespace pippin {

TensorType Solve::infer(const TensorType& a, const TensorType& b) const {
  require_float(a);
  require_same_dtype(a, b);
  const int last = b.rank() - 1;
  require(b.rank() >= 2 && may_equal(a.shape, b.shape.with(last, b.shape[last - 1])),
          "a {} and b {} must be [...,N,N] and [...,N,K]", a, b);
  return b;
}

}  // namespace pippin
