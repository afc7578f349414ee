#include "ir/ops/suppress.h"

#include "base/require.h"

namespace pippin {

TensorType NonMaxSuppression::infer(const TensorType& boxes, const TensorType& scores,
                                    const TensorType& limit, const TensorType& max_overlap,
                                    const TensorType& min_score) const {
  require(boxes.dtype == DType::kF32 && scores.dtype == DType::kF32 && scores.rank() == 3 &&
              may_equal(boxes.shape, {scores.shape[0], scores.shape[2], 4}),
          "boxes {} and scores {} must be f32[batch,n,4] and f32[batch,classes,n]", boxes, scores);
  const TensorType real{DType::kF32, {}};
  require(limit == TensorType{DType::kI64, {}} && max_overlap == real && min_score == real,
          "the limit {} must be i64[], and the thresholds {} and {} must be f32[]", limit,
          max_overlap, min_score);
  return {DType::kI64, {count, 3}};
}

}  // namespace pippin
