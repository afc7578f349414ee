#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/control.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

using Reducer = Value (*)(Builder& b, Value x, const Ints& axes, bool keep_dims);

template <ReduceKind kKind>
Value plain(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  return axes.empty() ? x : reduce(b, kKind, x, axes, keep_dims);
}
constexpr Reducer kSum = plain<ReduceKind::kSum>;

Term as_floats(Builder& b, Value x) {
  return is_float(x.dtype()) ? widen({b, x}) : Term{b, x}.cast(DType::kF64);
}

Value sum_of_magnitudes(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  return kSum(b, Term{b, x}.apply(UnaryKind::kAbs), axes, keep_dims);
}

Value sum_of_squares(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  return kSum(b, Term{b, x} * x, axes, keep_dims);
}

Value euclidean_norm(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  const Term sum{b, sum_of_squares(b, as_floats(b, x), axes, keep_dims)};
  return sum.apply(UnaryKind::kSqrt).cast(x.dtype());
}

Value log_of_sum(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  return Term{b, kSum(b, as_floats(b, x), axes, keep_dims)}.apply(UnaryKind::kLog).cast(x.dtype());
}

Value log_of_sum_of_exps(Builder& b, Value x, const Ints& axes, bool keep_dims) {
  return axes.empty() ? x : b.cast(log_sum_exp(b, as_floats(b, x), axes, keep_dims), x.dtype());
}

// Splits each axis into a kept part and a reduced part, one of which has size 1.
Value reduce_masked(Builder& b, Reducer reducer, Value x, Term mask) {
  const Term sizes{b, b.dims(x.shape())};
  const Shape kept = read_sizes(b, mask.select(sizes.number(1), sizes));
  const Shape reduced = read_sizes(b, mask.select(sizes, sizes.number(1)));
  Shape interleaved;
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    interleaved.insert(interleaved.end(), {kept[axis], reduced[axis]});
    axes.push_back(2 * axis + 1);
  }
  return reducer(b, b.reshape(x, interleaved), axes, false);
}

void bind_reduction(OnnxNode& n, Builder& b, Reducer reducer) {
  const Value x = n.input(0), axes = n.optional_operand("axes", 1);
  const bool keep_dims = n.flag("keepdims", true), none_means_all = !n.flag("noop_with_empty_axes");
  const Ints fallback = axis_range(0, none_means_all ? x.rank() : 0);
  if (const std::optional<Ints> known = axes ? known_ints(axes) : fallback) {
    Ints distinct;
    for (const int64_t axis : *known) {
      const int position = normalize_axis(axis, x.rank());
      if (!contains(distinct, position)) distinct.push_back(position);
    }
    return n.bind(0, reducer(b, x, distinct, keep_dims));
  }

  const Term no_axes = size_as(b, axes.shape().element_count(), DType::kI64) < 1;
  if (!keep_dims && !axes.shape().is_static()) {
    require_at_run_time(b, no_axes, "the number of axes to drop must be fixed, or else zero");
    return n.bind(0, reducer(b, x, fallback, false));
  }
  const Term listed = axis_mask(b, axes, x.rank());
  const Term mask = none_means_all ? listed | no_axes : listed;
  const Value result = reduce_masked(b, reducer, x, mask);
  if (keep_dims) return n.bind(0, result);
  const int rank = x.rank() - list_length(axes, "axes");
  require(rank >= 0, "it has more axes than {}", x.type());
  n.bind(0, b.reshape(result, read_sizes(b, drop_masked(b, b.dims(x.shape()), mask, rank))));
}

template <Reducer kReducer>
void import_reduction(OnnxNode& n, Builder& b) {
  bind_reduction(n, b, kReducer);
}

void bind_arg_reduction(OnnxNode& n, Builder& b, ArgKind kind) {
  const Value x = n.input(0);
  const ArgReduce op{kind, n.axis("axis", 0, x), n.flag("keepdims", true)};
  if (!n.flag("select_last_index")) return n.bind(0, b.add(op, x));
  n.bind(0, Term{b, b.dim(x.dim(op.axis) - 1)} - b.add(op, flip(b, x, {op.axis})));
}

void bind_cumulative(OnnxNode& n, Builder& b, CumulativeKind kind) {
  const Value x = n.input(0), axis = as_scalar(b, n.input(1));
  const std::optional<Ints> known = known_ints(axis);
  const Cumulative op{kind, known ? normalize_axis(known->front(), x.rank()) : 1,
                      n.flag("exclusive"), n.flag("reverse")};
  n.bind(0, b.reshape(b.add(op, known ? x : isolate_axis(b, x, axis)), x.shape()));
}

// Combines each element with the one `distance` before it, where there is one.
Value add_earlier_logs(Builder& b, Value logs, int axis, Value distance) {
  const Term earlier = iota(b, logs.dim(axis)) - distance;
  const Term other{b, b.add(Gather{axis}, logs, earlier.apply(BinaryKind::kMax, 0.0).value)};
  const Term larger = other.apply(BinaryKind::kMax, logs);
  const Term gap = other.apply(BinaryKind::kMin, logs) - larger;
  const Term sum = larger + gap.apply(UnaryKind::kExp).apply(UnaryKind::kLog1p);
  const Term exists{b, along_axis(b, earlier >= 0, axis, logs.rank())};
  return exists.select(larger.apply(UnaryKind::kIsInf).select(larger, sum), logs);
}

// No one shift keeps every prefix's exponentials in range, so prefixes double in length instead.
void import_log_cum_sum_exp(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const int axis = n.axis("axis", 0, x);
  const Dim& length = x.dim(axis);
  Value logs = widen({b, x});
  if (length.is_static()) {
    for (int64_t distance = 1; distance < length.value(); distance *= 2) {
      logs = add_earlier_logs(b, logs, axis, b.dim(distance));
    }
  } else {
    logs =
        build_loop(b, {}, {}, {logs, b.dim(1)}, [&](Builder& body, Value, const Values& carried) {
          const Term next = Term{body, carried[1]} * 2;
          return Values{next < body.dim(length),
                        add_earlier_logs(body, carried[0], axis, carried[1]), next};
        })[0];
  }
  n.bind(0, b.cast(logs, x.dtype()));
}

void import_top_k(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  n.ignore("sorted");  // Any order is allowed when it is 0.
  const TopK op{read_size(b, n.operand("k", 1)), n.axis("axis", -1, x), n.flag("largest", true)};
  const Values results = b.add_results(op, {x});
  n.bind_all({{results[0]}, {results[1]}});
}

}  // namespace

void add_reduce_importers(ImporterTable& table) {
  table.add("ReduceSum", import_reduction<kSum>);
  table.add("ReduceMean", import_reduction<plain<ReduceKind::kMean>>);
  table.add("ReduceProd", import_reduction<plain<ReduceKind::kProd>>);
  table.add("ReduceMin", import_reduction<plain<ReduceKind::kMin>>);
  table.add("ReduceMax", import_reduction<plain<ReduceKind::kMax>>);
  table.add("ReduceL1", import_reduction<sum_of_magnitudes>);
  table.add("ReduceL2", import_reduction<euclidean_norm>);
  table.add("ReduceSumSquare", import_reduction<sum_of_squares>);
  table.add("ReduceLogSum", import_reduction<log_of_sum>);
  table.add("ReduceLogSumExp", import_reduction<log_of_sum_of_exps>);
  table.add("ArgMax", [](OnnxNode& n, Builder& b) { bind_arg_reduction(n, b, ArgKind::kMax); });
  table.add("ArgMin", [](OnnxNode& n, Builder& b) { bind_arg_reduction(n, b, ArgKind::kMin); });
  table.add("CumSum", [](OnnxNode& n, Builder& b) { bind_cumulative(n, b, CumulativeKind::kSum); });
  table.add("CumProd",
            [](OnnxNode& n, Builder& b) { bind_cumulative(n, b, CumulativeKind::kProd); });
  table.add("LogCumSumExp", import_log_cum_sum_exp);
  table.add("TopK", import_top_k);
}

}  // namespace pippin::onnx
