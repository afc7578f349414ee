// Operators that draw random numbers.
#include <cmath>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/noise.h"
#include "ir/ops/norm.h"

namespace pippin::onnx {
namespace {

// The attribute is a float, of which ONNX Runtime keeps the whole part.
Seed read_seed(OnnxNode& n) {
  if (!n.has("seed")) return std::nullopt;
  const float seed = n.real("seed");
  require(std::isfinite(seed), "attribute 'seed' must be finite, but is {}", seed);
  return static_cast<int64_t>(std::fmod(seed, 0x1p32));
}

using Distribution = Value (*)(OnnxNode&, Builder&, const TensorType&);

Value normal(OnnxNode& n, Builder& b, const TensorType& type) {
  const Term noise = normal_noise(b, type.shape, read_seed(n));
  return (noise * n.real("scale", 1) + n.real("mean", 0)).cast(type.dtype);
}

Value uniform(OnnxNode& n, Builder& b, const TensorType& type) {
  n.keep_roundings();
  const double low = n.real("low", 0), high = n.real("high", 1);
  const Term noise = widen({b, uniform_noise(b, type.shape, type.dtype, read_seed(n))});
  return (noise * (high - low) + low).cast(type.dtype);
}

DType read_float_type(OnnxNode& n, DType fallback) {
  const DType dtype = n.dtype("dtype", fallback);
  require(is_float(dtype), "it draws floats, but its type is {}\n  help: set attribute 'dtype'",
          dtype);
  return dtype;
}

template <Distribution kDraw>
void import_with_shape(OnnxNode& n, Builder& b) {
  const Shape shape = read_sizes(b, n.constant("shape").tensor);
  n.bind(0, kDraw(n, b, {read_float_type(n, DType::kF32), shape}));
}

template <Distribution kDraw>
void import_like(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  n.bind(0, kDraw(n, b, {read_float_type(n, x.dtype()), x.shape()}));
}

void import_bernoulli(OnnxNode& n, Builder& b) {
  const Value probability = n.input(0);
  const Term drawn = bernoulli(b, probability.shape(), probability, read_seed(n));
  n.bind(0, drawn.cast(n.dtype("dtype", probability.dtype())));
}

void import_multinomial(OnnxNode& n, Builder& b) {
  const Value weights = b.add(Softmax{.axis = 1}, widen({b, n.input(0, 2)}).value);
  const Value classes = draw_classes(b, weights, n.count("sample_size", 1), read_seed(n));
  n.bind(0, b.cast(classes, n.dtype("dtype", DType::kI32)));
}

// The ratio that applies, which is 0 outside training.
Value dropout_ratio(OnnxNode& n, Builder& b) {
  const Value given = n.optional_operand("ratio", 1), training = n.optional_input(2);
  if (!training || uniform_value(training) == 0.0) return b.scalar(0, DType::kF32);
  const Term ratio = as_scalar(b, given ? given : b.scalar(0.5, DType::kF32));
  if (uniform_value(ratio) == 0.0) return ratio;
  return as_scalar(b, training).select(ratio, ratio.number(0));
}

void import_dropout(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), ratio = dropout_ratio(n, b);
  n.ignore("is_test");
  const Seed seed = n.has("seed") ? Seed(n.integer("seed")) : std::nullopt;
  const DroppedOut dropped = uniform_value(ratio) == 0.0 ? DroppedOut{.result = x}
                                                         : drop_out(b, x, ratio, x.shape(), seed);
  n.bind(0, dropped.result);
  if (!n.is_used(1)) return;
  const DType mask_type = n.opset() < 10 ? x.dtype() : DType::kBool;
  n.bind(1, dropped.kept ? dropped.kept : b.full(x.shape(), 1, mask_type));
}

}  // namespace

void add_random_importers(ImporterTable& table) {
  table.add("RandomNormal", import_with_shape<normal>);
  table.add("RandomNormalLike", import_like<normal>);
  table.add("RandomUniform", import_with_shape<uniform>);
  table.add("RandomUniformLike", import_like<uniform>);
  table.add("Bernoulli", import_bernoulli);
  table.add("Multinomial", import_multinomial);
  table.add("Dropout", import_dropout);
}

}  // namespace pippin::onnx
