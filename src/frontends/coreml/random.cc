// Random operations. They have the right distribution, but not the numbers of a device's generator.
#include "ir/ops/random.h"
#include "frontends/coreml/call.h"
#include "ir/compose/noise.h"
#include "ir/ops/norm.h"
#include "mil/stream_names.h"

namespace pippin::coreml {
namespace {

Seed read_seed(Call& call) {
  const int64_t seed = call.integer("seed", -1);
  return seed < 0 ? std::nullopt : Seed(seed & INT32_MAX);
}

// An operation that Pippin wrote keeps the stream that it had in the source model.
Term draw(Call& call, Builder& b, RandomKind kind, const Shape& shape) {
  const Seed seed = read_seed(call);
  if (const std::optional<int> stream = mil::stream_in_name(call.op().name)) {
    return {b, b.add(Random{.kind = kind,
                            .shape = shape,
                            .stream = *stream,
                            .seed = static_cast<int>(seed.value_or(Random::kNoSeed))})};
  }
  return kind == RandomKind::kUniform ? uniform_noise(b, shape, DType::kF32, seed)
                                      : normal_noise(b, shape, seed);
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
  return draw(call, b, RandomKind::kUniform, shape) * (call.number("high", 1) - low) + low;
}

Value coin_flips(Call& call, Builder& b, const Shape& shape) {
  return draw(call, b, RandomKind::kUniform, shape) < call.number("prob", 0.5);
}

Value normal(Call& call, Builder& b, const Shape& shape) {
  return draw(call, b, RandomKind::kNormal, shape) * call.number("stddev", 1) +
         call.number("mean", 0);
}

void import_categorical(Call& call, Builder& b) {
  const Value x = call.input("x");
  require(x.rank() > 0, "x must have an axis of classes, but is {}", x.type());
  const Value given = b.cast(x, DType::kF32);
  const bool are_logits = call.choice<bool>("mode", "logits", {{"logits", true}, {"probs", false}});
  const Value weights = are_logits ? b.add(Softmax{.axis = x.rank() - 1}, given) : given;
  call.bind(b.cast(draw_classes(b, weights, call.integer("size", 1), read_seed(call)), x.dtype()));
}

}  // namespace

void add_random_importers(ImporterTable& table) {
  table.add("random_bernoulli", distribution("prob", coin_flips));
  table.add("random_normal", distribution("mean", normal));
  table.add("random_uniform", distribution("low", uniform));
  table.add("random_categorical", import_categorical);
}

}  // namespace pippin::coreml
