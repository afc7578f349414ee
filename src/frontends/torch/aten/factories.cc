// Operators that make a tensor from numbers. Uninitialised memory is zeros.
#include <cmath>

#include "frontends/torch/aten/common.h"
#include "ir/compose/half.h"

namespace pippin::torch {
namespace {

// The shape is `size` or that of `self`, and the type `dtype` or that of `self`.
Value filled(Call& c, const Operand& value, DType fallback) {
  const DType dtype = c.dtype_or(c.has("self") ? c["self"].dtype() : fallback);
  const Shape shape = c.has("size") ? c.dims("size") : c.variable("self").shape();
  return c.b.broadcast(value.as_value(c.b, dtype), shape);
}

Operand zeros(Call& c) { return filled(c, Operand::integer(0), DType::kF32); }
Operand ones(Call& c) { return filled(c, Operand::integer(1), DType::kF32); }
Operand full(Call& c) { return filled(c, c["fill_value"], c["fill_value"].dtype()); }
Operand fill(Call& c) { return filled(c, c["value"], DType::kF32); }
Operand scalar_tensor(Call& c) { return c.value("s", c.dtype_or(DType::kF32)); }

Dim as_count(Builder& b, Term count) {
  return max(Operand::computed(b, count.cast(DType::kI64)).as_dim(), 0);
}

// start, start + step, ..., computed in `dtype`.
Term progression(Builder& b, Value start, Value step, const Dim& count) {
  Term values = iota(b, count, start.dtype());
  if (uniform_value(step) != 1.0) values.value = values * step;
  return uniform_value(start) == 0.0 ? values : values + start;
}

Operand arange(Call& c) {
  const Operand start = c.has("start") ? c["start"] : Operand::integer(0);
  const Operand step = c.has("step") ? c["step"] : Operand::integer(1);
  const Operand& end = c["end"];
  const DType dtype = c.dtype_or(result_type({start, end, step}));
  require(!step.is_fixed_number() || step.as_number() != 0, "the step is zero");

  const auto in = [&](const Operand& x, DType as) { return c.term(x.as_value(c.b, as)); };
  const bool is_whole = !start.is_real() && !end.is_real() && !step.is_real();
  Dim count;
  if (is_whole) {
    count = max(ceil_div(end.as_dim() - start.as_dim(), step.as_dim()), 0);
  } else {
    const Term span = in(end, DType::kF64) - in(start, DType::kF64);
    count = as_count(c.b, (span / in(step, DType::kF64)).apply(UnaryKind::kCeil));
  }
  DType working = DType::kI64;
  if (!is_whole && is_float(dtype)) working = count.is_static() ? DType::kF64 : DType::kF32;
  return progression(c.b, in(start, working), in(step, working), count).cast(dtype);
}

Operand linspace(Call& c) {
  const Dim steps = c.dim("steps");
  const DType dtype = c.dtype_or(DType::kF32);
  const DType working = steps.is_static() ? DType::kF64 : working_type(as_float_type(dtype));
  const auto bound = [&](std::string_view name) {
    return c.value(name, is_float(dtype) ? working : dtype).cast(working);
  };
  const Term start = bound("start");
  const Term end = bound("end");
  const Term step = (end - start) / c.b.cast(c.b.dim(max(steps - 1, 1)), working);
  // The second half counts back from the end, so that the last element is exact.
  const Term index = iota(c.b, steps, working);
  const Term last = c.term(c.b.dim(steps - 1)).cast(working);
  const Term is_early = index < c.b.cast(c.b.dim(max(floor_div(steps, 2), 1)), working);
  return is_early.select(start + index * step, end - (last - index) * step).cast(dtype);
}

Operand eye(Call& c) {
  const Value rows = along_axis(c.b, iota(c.b, c.dim("n")), 0, 2);
  const Term columns = iota(c.b, c.dim(c.has("m") ? "m" : "n"));
  return columns.apply(BinaryKind::kEqual, rows).cast(c.dtype_or(DType::kF32));
}

constexpr Importer kFactoriesImporters[] = {
    {"zeros empty.memory_format dim_order_ops::_empty_dim_order", "size, dtype", zeros},
    {"empty_strided", "size, stride, dtype", zeros},
    {"empty_permuted", "size, physical_layout, dtype", zeros},
    {"zeros_like empty_like", "self, dtype", zeros},
    {"new_zeros new_empty", "self, size, dtype", zeros},
    {"zero", "self", zeros},
    {"ones", "size, dtype", ones},
    {"ones_like", "self, dtype", ones},
    {"new_ones", "self, size, dtype", ones},
    {"full", "size, fill_value, dtype", full},
    {"full_like", "self, fill_value, dtype", full},
    {"new_full", "self, size, fill_value, dtype", full},
    {"fill.Scalar fill.Tensor", "self, value", fill},
    {"scalar_tensor", "s, dtype", scalar_tensor},
    {"arange", "end, dtype", arange},
    {"arange.start", "start, end, dtype", arange},
    {"arange.start_step", "start, end, step=1, dtype", arange},
    {"linspace", "start, end, steps, dtype", linspace},
    {"eye", "n, dtype", eye},
    {"eye.m", "n, m, dtype", eye},
};

}  // namespace

Importers factory_importers() { return kFactoriesImporters; }

}  // namespace pippin::torch
