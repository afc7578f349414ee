#include "ir/compose/noise.h"

#include "base/hash.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/random.h"

namespace pippin {
namespace {

// MIL's seeds are 32-bit integers that are not negative.
int low_31_bits(uint64_t bits) { return static_cast<int>(bits & INT32_MAX); }

// The stream depends only on the source file, so that two readings of it can be compared.
Term draw(Builder& b, RandomKind kind, const Shape& shape, Seed seed) {
  const std::string_view layer = b.source() ? std::string_view(b.source()->name) : "";
  return {b, b.add(Random{.kind = kind,
                          .shape = shape,
                          .stream = low_31_bits(hash_bytes(layer, b.graph().nodes().size())),
                          .seed = seed ? low_31_bits(*seed) : Random::kNoSeed})};
}

}  // namespace

Term uniform_noise(Builder& b, const Shape& shape, DType dtype, Seed seed) {
  const Term noise = draw(b, RandomKind::kUniform, shape, seed);
  if (dtype != DType::kF16 && dtype != DType::kBF16) return noise.cast(dtype);
  const double largest_below_one = dtype == DType::kF16 ? 1 - 0x1p-11 : 1 - 0x1p-8;
  return noise.apply(BinaryKind::kMin, largest_below_one).cast(dtype);
}

Term normal_noise(Builder& b, const Shape& shape, Seed seed) {
  return draw(b, RandomKind::kNormal, shape, seed);
}

Term bernoulli(Builder& b, const Shape& shape, Value probability, Seed seed) {
  return draw(b, RandomKind::kUniform, shape, seed) < b.cast(probability, DType::kF32);
}

// A class is the number of running totals that a uniform point has passed. Totals that equal the
// last one are never counted, so no rounding can pick a class after the last possible one.
Value draw_classes(Builder& b, Value weights, const Dim& count, Seed seed) {
  const int last = weights.rank() - 1;
  const Value running = b.add(Cumulative{.axis = last}, b.cast(weights, DType::kF32));
  const Term totals{b, unsqueeze(b, running, {-2})};
  const Value total = reduce(b, ReduceKind::kMax, totals, {-1}, true);
  const Term fractions = draw(b, RandomKind::kUniform, weights.shape().with(last, count), seed);
  const Term points = Term{b, unsqueeze(b, fractions, {-1})} * total;
  const Term passed = (totals <= points.value) & (totals < total).value;
  return b.cast(reduce(b, ReduceKind::kSum, passed.cast(DType::kI32), {-1}, false), DType::kI64);
}

DroppedOut drop_out(Builder& b, Value x, Value ratio, const Shape& mask_shape, Seed seed) {
  const Term dropped = Term{b, ratio}.cast(DType::kF32);
  const Term kept = draw(b, RandomKind::kUniform, mask_shape, seed) >= dropped.value;
  const Term factors = kept.select(1 / (1 - dropped), dropped.number(0));
  const DType wide = x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  return {.result = (Term{b, x}.cast(wide) * factors.cast(wide).value).cast(x.dtype()),
          .kept = kept};
}

}  // namespace pippin
