// Random operations. A graph is a pure function, so each draws the same numbers on every run.
#include <algorithm>
#include <numbers>

#include "base/hash.h"
#include "frontends/coreml/call.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/core.h"

namespace pippin::coreml {
namespace {

constexpr std::string_view kNote =
    "random operations draw the same numbers on every run here, and other ones than on a device";

// f32 numbers strictly between 0 and 1: the SplitMix64 generator, an element at a time.
Term draw(Call& call, Builder& b, const Shape& shape, uint64_t stream = 0) {
  std::vector<std::string>& notes = call.context().model.notes;
  if (std::ranges::count(notes, kNote) == 0) notes.emplace_back(kNote);
  const int64_t seed = call.integer("seed", -1);
  const uint64_t key = hash_bytes(seed < 0 ? b.source()->name : std::to_string(seed), stream);

  const auto word = [&](uint64_t value) { return b.constant(Tensor::of<uint64_t>({}, {value})); };
  const auto stir = [](Term x, int shift) {
    return x.apply(BinaryKind::kXor, x.apply(BinaryKind::kShiftRight, shift));
  };
  const Term counter = Term{b, b.add(Iota{shape.element_count()})}.cast(DType::kU64);
  const Term state = counter * word(0x9E3779B97F4A7C15) + word(key);
  const Term bits =
      stir(stir(stir(state, 30) * word(0xBF58476D1CE4E5B9), 27) * word(0x94D049BB133111EB), 31);
  constexpr int kFractionBits = 23;
  const Term whole = bits.apply(BinaryKind::kShiftRight, 64 - kFractionBits).cast(DType::kF32);
  return {b, b.reshape((whole + 0.5) / (1 << kFractionBits), shape)};
}

// The result has the type of the distribution's parameters.
Importer distribution(const char* parameter, Value (*sample)(Call&, Builder&, const Shape&)) {
  return [=](Call& call, Builder& b) {
    const DType dtype = call.has(parameter) ? call.input(parameter).dtype() : DType::kF32;
    call.bind(b.cast(sample(call, b, call.sizes("shape")), dtype));
  };
}

Value uniform(Call& call, Builder& b, const Shape& shape) {
  const double low = call.number("low", 0);
  return draw(call, b, shape) * (call.number("high", 1) - low) + low;
}

Value bernoulli(Call& call, Builder& b, const Shape& shape) {
  return draw(call, b, shape) < call.number("prob", 0.5);
}

// The Box-Muller transform.
Value normal(Call& call, Builder& b, const Shape& shape) {
  const Term radius = (draw(call, b, shape).apply(UnaryKind::kLog) * -2).apply(UnaryKind::kSqrt);
  const Term angle = draw(call, b, shape, 1) * (2 * std::numbers::pi);
  return radius * angle.apply(UnaryKind::kCos) * call.number("stddev", 1) + call.number("mean", 0);
}

// The largest of the logits plus Gumbel noise is a sample of their softmax.
void import_categorical(Call& call, Builder& b) {
  const Value x = call.input("x");
  const Term given = Term{b, unsqueeze(b, x, {-2})}.cast(DType::kF32);
  const bool are_logits = call.choice<bool>("mode", "logits", {{"logits", true}, {"probs", false}});
  const Shape shape = given.value.shape().with(x.rank() - 1, call.integer("size", 1));
  const Term noise = -(-draw(call, b, shape).apply(UnaryKind::kLog)).apply(UnaryKind::kLog);
  const Value scores = (are_logits ? given : given.apply(UnaryKind::kLog)) + noise;
  call.bind(b.cast(b.add(ArgReduce{.axis = x.rank()}, scores), x.dtype()));
}

}  // namespace

void add_random_importers(ImporterTable& table) {
  table.add("random_bernoulli", distribution("prob", bernoulli));
  table.add("random_normal", distribution("mean", normal));
  table.add("random_uniform", distribution("low", uniform));
  table.add("random_categorical", import_categorical);
}

}  // namespace pippin::coreml
