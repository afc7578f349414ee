// Reductions, scans, sorting and the classifier.
#include "ir/ops/reduce.h"

#include "frontends/coreml/call.h"
#include "frontends/coreml/classifier.h"
#include "ir/compose/layers.h"

namespace pippin::coreml {
namespace {

struct Reduction {
  Ints axes;
  bool keep_dims;

  Term apply(ReduceKind kind, Term x) const {
    return {x.builder, reduce(x.builder, kind, x, axes, keep_dims)};
  }
  Term sum(Term x) const { return apply(ReduceKind::kSum, x); }
};

Reduction read_reduction(Call& call, Value x) {
  return {call.has("axes") ? call.integers("axes") : axis_range(0, x.rank()),
          call.flag("keep_dims")};
}

Importer plain(ReduceKind kind) {
  return [=](Call& call, Builder&) {
    const Term x = call.term("x");
    call.bind(read_reduction(call, x).apply(kind, x));
  };
}

Importer composite(Value (*formula)(const Reduction&, Term)) {
  return [=](Call& call, Builder&) {
    call.bind(in_f32(call.term("x"), [&](Term x) { return formula(read_reduction(call, x), x); }));
  };
}

// For the reductions that end in a root or a logarithm, which MIL also defines on integers.
Value through_floats(Term total, UnaryKind kind) {
  const DType dtype = total.value.dtype();
  return is_float(dtype) ? total.apply(kind) : total.cast(DType::kF32).apply(kind).cast(dtype);
}

Importer arg_reduction(ArgKind kind) {
  return [=](Call& call, Builder& b) {
    const Value x = call.input("x");
    const ArgReduce op{kind, call.axis("axis", x.rank(), -1), call.flag("keep_dims")};
    call.bind(b.cast(b.add(op, x), call.dtype("output_dtype", "int32")));
  };
}

void import_topk(Call& call, Builder& b) {
  const Value x = call.input("x");
  const TopK op{.k = call.has("k") ? call.sizes("k").element_count() : 1,
                .axis = call.axis("axis", x.rank(), -1),
                .largest = !call.flag("ascending")};
  call.ignore("sort");  // Any order will do for `false`.
  const DType index_type = call.dtype("output_indices_dtype", "int32");
  const Values results = b.add_results(op, {x});
  call.bind(results[0]);
  if (call.flag("return_indices", true)) call.bind(b.cast(results[1], index_type));
}

void import_classify(Call& call, Builder& b) {
  const Operand classes = call.operand("classes");
  const Tensor* numbers = classes.value ? classes.value.constant() : nullptr;
  require(classes.literal || numbers, "'classes' must be a constant list");
  const Labels labels = numbers ? Labels(numbers->to_ints()) : Labels(classes.literal->strings);
  const auto [label, probabilities] =
      classify(b, call.input("probabilities"), labels, call.context().model);
  call.bind(Values{label, probabilities});
}

}  // namespace

void add_reduce_importers(ImporterTable& table) {
  table.add("reduce_max", plain(ReduceKind::kMax));
  table.add("reduce_mean", plain(ReduceKind::kMean));
  table.add("reduce_min", plain(ReduceKind::kMin));
  table.add("reduce_prod", plain(ReduceKind::kProd));
  table.add("reduce_sum", plain(ReduceKind::kSum));
  table.add("reduce_l1_norm", composite([](const Reduction& over, Term x) -> Value {
              return over.sum(x.apply(UnaryKind::kAbs));
            }));
  table.add("reduce_l2_norm", composite([](const Reduction& over, Term x) {
              return through_floats(over.sum(x * x), UnaryKind::kSqrt);
            }));
  table.add("reduce_log_sum", composite([](const Reduction& over, Term x) {
              return through_floats(over.sum(x), UnaryKind::kLog);
            }));
  table.add("reduce_log_sum_exp", composite([](const Reduction& over, Term x) {
              return log_sum_exp(x.builder, x, over.axes, over.keep_dims);
            }));
  table.add("reduce_sum_square",
            composite([](const Reduction& over, Term x) -> Value { return over.sum(x * x); }));
  table.add("reduce_argmax", arg_reduction(ArgKind::kMax));
  table.add("reduce_argmin", arg_reduction(ArgKind::kMin));

  table.add("cumsum", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    call.bind(b.add(Cumulative{.axis = call.axis("axis", x.rank(), 0),
                               .exclusive = call.flag("exclusive"),
                               .reverse = call.flag("reverse")},
                    x));
  });
  table.add("argsort", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    const int axis = call.axis("axis", x.rank(), -1);
    const TopK op{.k = x.dim(axis), .axis = axis, .largest = !call.flag("ascending")};
    call.bind(b.cast(b.add_results(op, {x})[1], DType::kI32));
  });
  table.add("topk", import_topk);
  table.add("classify", import_classify);
}

}  // namespace pippin::coreml
