#include "ir/ops/reduce.h"

#include "compiler/coreml/ops/table.h"

namespace pippin::coreml {
namespace {

// Floats are ranked in the type that they come in: narrowing them first would make ties.
Var read_for_ranking(const Site& site) {
  const Var x = site.held(0);
  return is_float(x.dtype) ? x : cast(x, DType::kI32);
}

Lowered lower_reduce(const Reduce& op, const Site& site) {
  const Var x = site.input(0);
  const std::string_view type = to_string(op.kind);  // MIL has the same names.
  if (x.dtype == DType::kBool) return cast(reduce(type, cast(x, DType::kI32), op.axes), x.dtype);
  if (op.kind == ReduceKind::kMin || op.kind == ReduceKind::kMax) return reduce(type, x, op.axes);
  if (op.kind == ReduceKind::kMean && !is_float(x.dtype)) {
    const Dim count = permuted(x.shape, op.axes).element_count();
    return truncated_quotient(reduce("reduce_sum", x, op.axes), site.mil.size(count));
  }
  return wrap_to(reduce(type, x, op.axes), site.dtype());
}

Lowered lower_arg_reduce(const ArgReduce& op, const Site& site) {
  const AxisView view(read_for_ranking(site), op.axis);
  Arguments arguments = {{"x", view.x}, {"axis", view.axis}, {"keep_dims", true}};
  if (site.mil.supports(mil::Opset::kCoreML7)) arguments.emplace_back("output_dtype", "int32");
  return site.mil.op(op.kind == ArgKind::kMax ? "reduce_argmax" : "reduce_argmin", arguments,
                     TensorType{DType::kI32, view.x.shape.with(view.axis, 1)});
}

// MIL has no running product, so each of log2(size) steps multiplies by a shifted copy.
Var cumulative_product(const Cumulative& op, Var x) {
  const int64_t size = x.dim(op.axis).value();
  const auto shifted = [&](int64_t distance) {
    const Var ones = x.mil->full(x.shape.with(op.axis, distance), 1, x.dtype);
    const Var kept = slice(x, op.axis, op.reverse ? distance : 0, size - distance);
    return concat(op.reverse ? Vars{kept, ones} : Vars{ones, kept}, op.axis);
  };
  if (op.exclusive) x = shifted(1);
  for (int64_t distance = 1; distance < size; distance *= 2) x = x * shifted(distance);
  return x;
}

Lowered lower_cumulative(const Cumulative& op, const Site& site) {
  const Var x = site.input(0);
  if (op.kind == CumulativeKind::kProd) {
    if (!x.dim(op.axis).is_static())
      return decline("Core ML has no running product along a flexible axis");
    return wrap_to(cumulative_product(op, x), site.dtype());
  }
  const AxisView view(x, op.axis);
  const Arguments arguments = {
      {"x", view.x}, {"axis", view.axis}, {"exclusive", op.exclusive}, {"reverse", op.reverse}};
  return wrap_to(site.mil.op("cumsum", arguments, TensorType{x.dtype, view.x.shape}), site.dtype());
}

Lowered lower_top_k(const TopK& op, const Site& site) {
  MilBuilder& mil = site.mil;
  const AxisView view(read_for_ranking(site), op.axis);
  const Var& x = view.x;
  Arguments arguments = {{"x", x}, {"axis", view.axis}, {"ascending", !op.largest}};
  if (!op.k.is_static()) {  // `topk` needs a constant k.
    const Var order = mil.op("argsort", arguments, TensorType{DType::kI32, x.shape});
    const Var best = slice(order, view.axis, 0, op.k);
    const Arguments lookup =
        with_validation(mil, false, {{"x", x}, {"indices", best}, {"axis", view.axis}});
    return Vars{mil.op("gather_along_axis", lookup, TensorType{x.dtype, best.shape}), best};
  }
  arguments.emplace_back("k", op.k.value());
  if (mil.supports(mil::Opset::kCoreML6))
    arguments.insert(arguments.end(), {{"sort", true}, {"return_indices", true}});
  if (mil.supports(mil::Opset::kCoreML7)) arguments.emplace_back("output_indices_dtype", "int32");
  const Shape shape = x.shape.with(view.axis, op.k);
  return mil.op("topk", arguments, Types{{x.dtype, shape}, {DType::kI32, shape}});
}

}  // namespace

void add_reduce_lowerings(LoweringTable& table) {
  table.add(lower_reduce);
  table.add(lower_arg_reduce);
  table.add(lower_cumulative);
  table.add(lower_top_k);
}

}  // namespace pippin::coreml
