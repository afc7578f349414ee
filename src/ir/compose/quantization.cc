#include "ir/compose/quantization.h"

#include <algorithm>

#include "ir/compose/arithmetic.h"
#include "ir/ops/quantize.h"

namespace pippin {
namespace {

Value clamp_to_codes(Term x, Value scale, Value zero, double lowest, double highest) {
  const std::optional<double> step = uniform_value(scale), origin = uniform_value(zero);
  if (step && origin) {
    const auto first = static_cast<float>((lowest - *origin) * *step);
    const auto last = static_cast<float>((highest - *origin) * *step);
    return x.apply(UnaryKind::kClamp, std::min(first, last), std::max(first, last));
  }
  const Term origins = Term{x.builder, zero}.cast(scale.dtype());
  const Term first = (lowest - origins) * scale, last = (highest - origins) * scale;
  return x.apply(BinaryKind::kMax, first.apply(BinaryKind::kMin, last))
      .apply(BinaryKind::kMin, first.apply(BinaryKind::kMax, last));
}

}  // namespace

Value quantize_within(Builder& b, Value x, Value scale, Value zero, double lowest, double highest) {
  if (lowest > lowest_value(zero.dtype()) || highest < highest_value(zero.dtype())) {
    x = clamp_to_codes({b, x}, scale, zero, lowest, highest);
  }
  return b.add(Quantize{}, x, scale, zero);
}

Value unscaled_sums(Builder& b, Value sums) { return Term{b, sums} * kFactorOfSums; }

}  // namespace pippin
