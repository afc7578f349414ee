// Operators that draw random numbers, and dropout. Each call of a model draws new ones, which have
// PyTorch's distributions but not its sequence.
#include "frontends/torch/aten/common.h"
#include "ir/compose/half.h"
#include "ir/compose/noise.h"
#include "ir/ops/reduce.h"

namespace pippin::torch {
namespace {

// The shape is `size` or that of `self`, and the type `dtype` or that of `self`.
Shape result_shape(const Call& c) {
  return c.has("size") ? c.dims("size") : c.variable("self").shape();
}

DType result_dtype(const Call& c, DType fallback = DType::kF32) {
  return c.dtype_or(c.has("self") ? c["self"].dtype() : fallback);
}

Operand unit_uniform(Call& c) { return uniform_noise(c.b, result_shape(c), result_dtype(c)); }
Operand unit_normal(Call& c) { return normal_noise(c.b, result_shape(c)).cast(result_dtype(c)); }

Operand uniform(Call& c) {
  const DType dtype = working_type(result_dtype(c));
  const Term low = c.value("from", dtype);
  const Term y = low + (c.value("to", dtype) - low) * uniform_noise(c.b, result_shape(c), dtype);
  return y.cast(result_dtype(c));
}

Value scaled_normal(const Call& c, const Shape& shape, DType dtype) {
  const DType working = working_type(dtype);
  const Term noise = normal_noise(c.b, shape).cast(working);
  return (noise * c.value("std", working) + c.value("mean", working)).cast(dtype);
}

Operand normal(Call& c) { return scaled_normal(c, result_shape(c), result_dtype(c)); }

Operand normal_by_element(Call& c) {
  Shape shape;
  for (const std::string_view name : {"mean", "std"}) {
    if (c[name].is_tensor()) shape = broadcast_shapes(shape, c.variable(name).shape());
  }
  return scaled_normal(c, shape, result_type({c["mean"], c["std"]}));
}

// Never 0, since models take its logarithm or divide by it.
Term unit_exponential(Builder& b, const Shape& shape) {
  const Term fraction = uniform_noise(b, shape).apply(BinaryKind::kMax, 0x1p-24);
  return -(-fraction).apply(UnaryKind::kLog1p);
}

Operand exponential(Call& c) {
  return (unit_exponential(c.b, result_shape(c)) / c.number("lambd")).cast(result_dtype(c));
}

Operand coin_flips(Call& c) {
  const Value probability = c.value(c.has("p") ? "p" : "self", DType::kF32);
  return bernoulli(c.b, result_shape(c), probability).cast(result_dtype(c));
}

Operand integers(Call& c) {
  constexpr int64_t kMaxChoices = 1 << 24;  // The f32 numbers of one draw.
  const Dim low = c.has("low") ? c.dim("low") : 0;
  const Dim choices = c.dim("high") - low;
  require(choices.lower_bound() <= kMaxChoices,
          "Pippin draws from at most {} integers, not {}\n  help: combine two smaller draws",
          kMaxChoices, choices);
  const Term point = uniform_noise(c.b, result_shape(c)) * c.b.dim(choices, DType::kF32);
  const Term choice = point.cast(DType::kI64).apply(BinaryKind::kMin, c.b.dim(choices - 1));
  return (choice + c.b.dim(low)).cast(result_dtype(c, DType::kI64));
}

Value positions_of_largest(Term x, const Dim& count) {
  return x.builder.add_results(TopK{count, x.value.rank() - 1}, {x})[1];
}

Operand permutation(Call& c) {
  const Value order = positions_of_largest(uniform_noise(c.b, Shape{c.dim("n")}), c.dim("n"));
  return c.b.cast(order, c.dtype_or(DType::kI64));
}

// Without replacement, the classes race: each arrives after an exponential time at its own rate.
Operand multinomial(Call& c) {
  const Term weights = c.value("self", DType::kF32);
  require(weights.value.rank() > 0, "the weights have no axis of classes");
  const Dim count = c.dim("num_samples");
  if (c.flag("replacement")) return draw_classes(c.b, weights, count);
  return positions_of_largest(weights / unit_exponential(c.b, weights.value.shape()), count);
}

bool drops(const Call& c) { return c.flag("train") && c.number("p") != 0; }

DroppedOut drop(const Call& c, const Shape& mask_shape) {
  return drop_out(c.b, c.tensor("input"), c.value("p", DType::kF32), mask_shape);
}

Operand dropout(Call& c) {
  return drops(c) ? drop(c, c.variable("input").shape()).result : c["input"];
}

Operand drop_channels(Call& c) {
  if (!drops(c)) return c["input"];
  const Shape& shape = c.variable("input").shape();
  require(shape.rank() >= 2, "the input is {}, but needs a batch and channels", shape);
  return drop(c, concat(shape.before(2), Shape(shape.rank() - 2, 1))).result;
}

Operand alpha_dropout(Call& c) {
  require(!drops(c),
          "Pippin has no alpha dropout in training mode\n"
          "  help: call model.eval() before exporting");
  return c["input"];
}

Operand native_dropout(Call& c) {
  if (!c.has("train")) c.set("train", Operand::boolean(true));
  const Value x = c.tensor("input");
  if (!drops(c)) return Values{x, c.b.full(x.shape(), 1, DType::kBool)};
  const auto [result, kept] = drop(c, x.shape());
  return Values{result, kept};
}

constexpr Importer kRandomImporters[] = {
    {"rand", "size, dtype", unit_uniform},
    {"rand_like", "self, dtype", unit_uniform},
    {"randn", "size, dtype", unit_normal},
    {"randn_like", "self, dtype", unit_normal},
    {"uniform", "self, from=0, to=1", uniform},
    {"normal normal_functional", "self, mean=0, std=1", normal},
    {"normal.float_float", "mean, std, size, generator, dtype", normal},
    {"normal.Tensor_float", "mean, std=1", normal_by_element},
    {"normal.float_Tensor normal.Tensor_Tensor", "mean, std", normal_by_element},
    {"exponential", "self, lambd=1", exponential},
    {"bernoulli", "self", coin_flips},
    {"bernoulli.p bernoulli.Tensor", "self, p", coin_flips},
    {"bernoulli.float", "self, p=5e-1", coin_flips},
    {"randint", "high, size, dtype", integers},
    {"randint.low", "low, high, size, dtype", integers},
    {"randint_like", "self, high, dtype", integers},
    {"randint_like.low_dtype", "self, low, high, dtype", integers},
    {"randperm", "n, dtype", permutation},
    {"multinomial", "self, num_samples, replacement=False", multinomial},
    {"dropout", "input, p, train", dropout},
    {"feature_dropout", "input, p, train", drop_channels},
    {"alpha_dropout feature_alpha_dropout", "input, p, train", alpha_dropout},
    {"native_dropout", "input, p, train", native_dropout},
};

}  // namespace

Importers random_importers() { return kRandomImporters; }

}  // namespace pippin::torch
