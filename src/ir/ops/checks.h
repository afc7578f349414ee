// Conditions that many `infer` functions share.
#pragma once

#include "base/require.h"
#include "ir/type.h"

namespace pippin {

void require_float(const TensorType& x);
void require_number(const TensorType& x);
void require_dtype(const TensorType& x, DType dtype, std::string_view role);
void require_same_dtype(const TensorType& a, const TensorType& b);
void require_shape(const TensorType& x, const Shape& shape, std::string_view role);
void require_axis(int64_t axis, const TensorType& x);

// A list with an entry for each of `count` axes.
void require_per_axis(size_t entries, int count, std::string_view role);

// `x` can be repeated to give exactly `shape`.
void require_broadcasts_to(const TensorType& x, const Shape& shape, std::string_view role);

// Of two sizes that must turn out equal, the one that says more.
Dim more_specific(const Dim& a, const Dim& b);

}  // namespace pippin
