#include "ir/ops/trim_rank.h"

#include "ir/ops/checks.h"

namespace pippin {

TensorType TrimRank::infer(const TensorType& x, const TensorType& rank) const {
  require_dtype(rank, DType::kI64, "the rank");
  require_shape(rank, {}, "the rank");
  return x;
}

Shape TrimRank::trimmed(const Shape& shape, int64_t rank) {
  require(0 <= rank && rank <= shape.rank(), "{} cannot be trimmed to rank {}", shape, rank);
  const int dropped = shape.rank() - static_cast<int>(rank);
  require(may_equal(shape.before(dropped), Shape(dropped, Dim(1))),
          "{} has too many elements for rank {}", shape, rank);
  return shape.from(dropped);
}

}  // namespace pippin
