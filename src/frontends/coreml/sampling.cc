#include "frontends/coreml/sampling.h"

#include <cmath>

#include "base/require.h"
#include "ir/compose/shapes.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"

namespace pippin::coreml {
namespace {

Shape resized_shape(Value x, const Shape& sizes) {
  require(sizes.rank() <= x.rank(), "{} has too few axes to resize to {}", x.type(), sizes);
  return concat(x.shape().before(x.rank() - sizes.rank()), sizes);
}

Term real_size(Builder& b, const Dim& size) { return Term{b, b.dim(size)}.cast(DType::kF32); }

// For the sampling modes that the IR's Resize lacks.
Value interpolate_axis(Builder& b, Value x, int axis, const Dim& size, Sampling sampling) {
  const Term last = real_size(b, x.dim(axis) - 1);
  const Term position = sample_positions(sampling, last.number(0), last, size);
  const Term below = position.apply(UnaryKind::kFloor);
  const auto pixels_at = [&](Term index) {
    return Term{b, b.add(Gather{axis}, x, index.cast(DType::kI32).value)};
  };
  const Term first = pixels_at(below),
             second = pixels_at((below + 1).apply(BinaryKind::kMin, last));
  return first + (second - first) * along_axis(b, position - below, axis, x.rank());
}

}  // namespace

Dim scaled_size(const Dim& size, float factor) {
  constexpr int64_t kLargest = 1 << 24;
  require(factor > 0 && factor < kLargest, "a scale factor of {} is not usable", factor);
  int64_t denominator = 1;
  const auto numerator = [&] {
    return std::llround(double{factor} * static_cast<double>(denominator));
  };
  while (denominator < kLargest && static_cast<float>(static_cast<double>(numerator()) /
                                                      static_cast<double>(denominator)) != factor) {
    denominator = denominator < 1024 ? denominator + 1 : 2 * denominator;
  }
  return floor_div(size * numerator(), denominator);
}

Value resize_linear(Builder& b, Value x, const Shape& sizes, Sampling sampling) {
  Resize op{.sizes = resized_shape(x, sizes), .mode = Interpolation::kLinear};
  bool may_be_single = false;
  for (const Dim& size : sizes) may_be_single |= may_equal(size, 1);
  if (sampling == Sampling::kOffsetCorners ||
      (sampling == Sampling::kAlignCorners && may_be_single)) {
    Value result = b.cast(x, DType::kF32);
    for (int axis = x.rank() - sizes.rank(); axis < x.rank(); ++axis) {
      result = interpolate_axis(b, result, axis, op.sizes[axis], sampling);
    }
    return b.cast(result, x.dtype());
  }
  op.coordinates = sampling == Sampling::kDefault          ? Coordinates::kAsymmetric
                   : sampling == Sampling::kUnalignCorners ? Coordinates::kHalfPixel
                                                           : Coordinates::kAlignCorners;
  return b.add(op, x);
}

Value resize_nearest(Builder& b, Value x, const Shape& sizes, bool half_pixel) {
  return b.add(Resize{.sizes = resized_shape(x, sizes),
                      .coordinates = half_pixel ? Coordinates::kTfHalfPixelForNearest
                                                : Coordinates::kAsymmetric,
                      .rounding = NearestRounding::kFloor},
               x);
}

Term sample_positions(Sampling sampling, Term start, Term length, const Dim& count) {
  Builder& b = start.builder;
  const Term i{b, b.add(Iota{count, DType::kF32})};
  const Term samples = real_size(b, count);
  const Term span{b, unsqueeze(b, length, {-1})}, origin{b, unsqueeze(b, start, {-1})};
  const auto clamped = [&](Term offset) {
    return origin + offset.apply(BinaryKind::kMax, 0).apply(BinaryKind::kMin, span);
  };
  const auto aligned = [&] { return i * span / (samples - 1).apply(BinaryKind::kMax, 1); };
  switch (sampling) {
    case Sampling::kStrictAlignCorners: return origin + aligned();
    case Sampling::kAlignCorners: return origin + (samples > 1).select(aligned(), span * 0.5);
    case Sampling::kDefault: return clamped(i * (span + 1) / samples);
    case Sampling::kOffsetCorners:
      return clamped((i + 0.5) * span.apply(BinaryKind::kMax, 1) / samples);
    case Sampling::kUnalignCorners: return clamped((i + 0.5) * (span + 1) / samples - 0.5);
  }
  PIPPIN_UNREACHABLE();
}

Value sample_at(Builder& b, Value x, Value rows, Value columns, Interpolation mode,
                OutsideGrid outside, bool about_centres) {
  const Shape shape = broadcast_shapes(rows.shape(), columns.shape()).with(0, x.dim(0));
  const auto normalized = [&](Value positions, const Dim& size) {
    const Term twice = Term{b, positions} * 2;
    const Term from_zero =
        about_centres ? twice / real_size(b, max(size - 1, 1)) : (twice + 1) / real_size(b, size);
    return b.broadcast(from_zero - 1, shape);
  };
  const Value grid = stack(b, {normalized(columns, x.dim(3)), normalized(rows, x.dim(2))}, 3);
  return b.add(GridSample{mode, outside, about_centres}, x, grid);
}

}  // namespace pippin::coreml
