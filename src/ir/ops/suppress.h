#pragma once

#include "ir/op.h"

namespace pippin {

// Greedy non-maximum suppression, for each image and class. From the best score down, ties in
// order, it keeps a box whose score is above `min_score` and whose intersection over union with
// each box already kept is at most `max_overlap`, until it has `limit` of them.
//
// Inputs: f32 boxes [batch, n, 4], each two opposite corners; f32 scores [batch, classes, n]; and
// the scalars limit (i64), max_overlap and min_score (f32).
// Result: i64[count, 3], the image, class and index of each box kept.
struct NonMaxSuppression {
  static constexpr std::string_view kName = "non_max_suppression";
  static constexpr bool kBindsDims = true;
  Dim count;
  static void fields(auto& op, auto&& visit) { visit("count", op.count); }
  TensorType infer(const TensorType& boxes, const TensorType& scores, const TensorType& limit,
                   const TensorType& max_overlap, const TensorType& min_score) const;
};

}  // namespace pippin
