// Operators that make a tensor from attributes or sizes.
#include <numbers>

#include "base/hash.h"
#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"

namespace pippin::onnx {
namespace {

void import_constant(OnnxNode& n, Builder&) {
  for (const std::string_view name :
       {"value", "sparse_value", "value_float", "value_floats", "value_int", "value_ints"}) {
    if (n.has(name)) return n.bind(0, n.constant(name));
  }
  fail("it has no numeric value, and strings are not supported");
}

void import_range(OnnxNode& n, Builder& b) {
  const Term start = as_scalar(b, n.input(0)), limit = as_scalar(b, n.input(1));
  const Term delta = as_scalar(b, n.input(2));
  const DType dtype = start.value.dtype();
  require_at_run_time(b, delta.apply(BinaryKind::kNotEqual, 0.0), "a Range's step cannot be 0");

  const std::optional<Shape> first = known_dims(start), last = known_dims(limit);
  const std::optional<Ints> step = known_ints(delta);
  Dim count;
  if (first && last && step) {
    count = max(ceil_div(last->front() - first->front(), step->front()), 0);
  } else {
    const Term span = limit - start;
    const Term steps = is_float(dtype) ? (span / delta).apply(UnaryKind::kCeil)
                                       : -(-span).apply(BinaryKind::kFloorDiv, delta);
    count = read_size(b, steps.apply(BinaryKind::kMax, 0.0));
  }
  const Term positions = iota(b, count, dtype);
  const Term offsets = uniform_value(delta) == 1.0 ? positions : positions * delta;
  n.bind(0, uniform_value(start) == 0.0 ? offsets : offsets + start);
}

// Values in (0, 1) from SplitMix64's mixing function, applied to each element's position.
Term uniform_noise(Builder& b, const Dim& count, uint64_t seed) {
  const auto word = [&](uint64_t value) { return b.constant(Tensor::of<uint64_t>({}, {value})); };
  const auto fold_down = [&](Term x, int bits) {
    return x.apply(BinaryKind::kXor, x.apply(BinaryKind::kShiftRight, word(bits)));
  };
  const Term state = iota(b, count).cast(DType::kU64) * word(0x9E3779B97F4A7C15u) + word(seed);
  const Term mixed = fold_down(fold_down(state, 30) * word(0xBF58476D1CE4E5B9u), 27);
  const Term top_bits =
      (mixed * word(0x94D049BB133111EBu)).apply(BinaryKind::kShiftRight, word(41));
  return (top_bits.cast(DType::kF32) + 0.5) * 0x1p-23;
}

// Every op in the IR is a pure function, so the noise is drawn from a fixed seed. That suits the
// latent noise of a generative model; it would not suit the ops that sample, which are left out.
void bind_normal_noise(OnnxNode& n, Builder& b, const Shape& shape, DType dtype) {
  const std::string identity = fmt::format("{} {}", n.real("seed", 0), b.source()->name);
  const Term radius = uniform_noise(b, shape.element_count(), hash_bytes(identity, 1));
  const Term turn = uniform_noise(b, shape.element_count(), hash_bytes(identity, 2));
  const Term normal = (radius.apply(UnaryKind::kLog) * -2).apply(UnaryKind::kSqrt) *
                      (turn * (2 * std::numbers::pi)).apply(UnaryKind::kCos);
  const Term noise = normal * n.real("scale", 1) + n.real("mean", 0);
  n.bind(0, b.reshape(noise.cast(n.dtype("dtype", dtype)), shape));
  n.note("it draws the same noise in every run");
}

}  // namespace

void add_generator_importers(ImporterTable& table) {
  table.add("Constant", import_constant);
  table.add("Range", import_range);
  table.add("ConstantOfShape", [](OnnxNode& n, Builder& b) {
    const Value value = n.has("value") ? n.constant("value").tensor : b.scalar(0, DType::kF32);
    n.bind(0, b.broadcast(as_scalar(b, value), read_sizes(b, n.input(0))));
  });
  table.add("EyeLike", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0, 2);
    const Term rows{b, unsqueeze(b, iota(b, x.dim(0)), {1})};
    const Term diagonal =
        (iota(b, x.dim(1)) - rows).apply(BinaryKind::kEqual, b.dim(n.integer("k", 0)));
    n.bind(0, diagonal.cast(n.dtype("dtype", x.dtype())));
  });
  table.add("RandomNormal", [](OnnxNode& n, Builder& b) {
    bind_normal_noise(n, b, read_sizes(b, n.constant("shape").tensor), DType::kF32);
  });
  table.add("RandomNormalLike", [](OnnxNode& n, Builder& b) {
    bind_normal_noise(n, b, n.input(0).shape(), n.input(0).dtype());
  });
}

}  // namespace pippin::onnx
