#pragma once

#include "ir/op.h"

namespace pippin {

// Drops leading axes of x, which must be 1, until `rank`, an i64 scalar, are left. The result is
// given the type of x, although the tensor may have fewer axes: so this op may only give a model's
// output. It becomes a Reshape when the graph is specialized to sizes that decide the rank.
struct TrimRank {
  static constexpr std::string_view kName = "trim_rank";
  static void fields(auto&, auto&&) {}
  TensorType infer(const TensorType& x, const TensorType& rank) const;

  static Shape trimmed(const Shape& shape, int64_t rank);
};

}  // namespace pippin
