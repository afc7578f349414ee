// Operators that make a tensor from attributes or sizes.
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
  n.ignore("stash_type");  // Half floats are always counted in f32.
  const auto operand = [&](int index) { return widen(as_scalar(b, n.input(index))); };
  const Term start = operand(0), limit = operand(1), delta = operand(2);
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
  n.bind(0, (uniform_value(start) == 0.0 ? offsets : offsets + start).cast(n.input(0).dtype()));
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
}

}  // namespace pippin::onnx
