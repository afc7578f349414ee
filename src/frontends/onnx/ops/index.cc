// Gathers, scatters and the operators built from them.
#include "ir/ops/index.h"

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/control.h"

namespace pippin::onnx {
namespace {

// `op` is ScatterElements or ScatterNd.
template <class Scatter>
void bind_scatter(OnnxNode& n, Builder& b, Scatter op) {
  const Value x = n.input(0), indices = n.input(1), updates = n.input(2);
  constexpr int kMean = 5;
  const int reduction = n.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  op.mode = reduction == kMean ? ScatterMode::kAdd : static_cast<ScatterMode>(reduction);
  if (reduction != kMean) return n.bind(0, b.add(op, x, indices, updates));

  require(x.dtype() != DType::kBool, "it cannot take a mean of bools");
  const bool averages_floats = is_float(x.dtype());
  const DType whole = is_unsigned(x.dtype()) ? DType::kU64 : DType::kI64;
  const DType wide = averages_floats ? widen({b, x}).value.dtype() : whole;
  const Term sums{b, b.add(op, b.cast(x, wide), indices, b.cast(updates, wide))};
  const Value counts =
      b.add(op, b.full(x.shape(), 1, wide), indices, b.full(updates.shape(), 1, wide));
  n.bind(0, sums.apply(averages_floats ? BinaryKind::kDiv : BinaryKind::kFloorDiv, counts)
                .cast(x.dtype()));
}

void import_gather(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), indices = n.input(1);
  n.bind(0, b.add(Gather{n.axis("axis", 0, x)}, x, indices));
}

void import_scatter_elements(OnnxNode& n, Builder& b) {
  bind_scatter(n, b, ScatterElements{n.axis("axis", 0, n.input(0))});
}

void import_one_hot(OnnxNode& n, Builder& b) {
  const Term given = Term{b, n.input(0)}.cast(DType::kI64);
  const Dim depth = read_size(b, n.input(1), 1);
  const Value values = b.reshape(n.input(2), {2});
  const int rank = given.value.rank() + 1;
  const int axis = normalize_axis(n.integer("axis", -1), rank);
  const Term indices{b, unsqueeze(b, (given < 0).select(given + b.dim(depth), given), {axis})};
  const Term hot = indices.apply(BinaryKind::kEqual, along_axis(b, iota(b, depth), axis, rank));
  n.bind(0, hot.select(take(b, values, 0, 1), take(b, values, 0, 0)));
}

void import_compress(OnnxNode& n, Builder& b) {
  const Value given = n.input(0);
  const Value x = n.has("axis") ? given : b.reshape(given, {given.shape().element_count()});
  const Value indices = as_list(b, true_positions(b, n.input(1, 1)));
  n.bind(0, b.add(Gather{n.axis("axis", 0, x)}, x, indices));
}

void import_reverse_sequence(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const int time_axis = n.axis("time_axis", 0, x), batch_axis = n.axis("batch_axis", 1, x);
  const Term lengths{b, along_axis(b, as_list(b, n.input(1)), batch_axis, x.rank())};
  const Term time{b, along_axis(b, iota(b, x.dim(time_axis)), time_axis, x.rank())};
  const Value sources = (time < lengths).select(lengths - 1 - time, time);
  n.bind(0, b.add(GatherElements{time_axis}, x, b.broadcast(sources, x.shape())));
}

void import_tensor_scatter(OnnxNode& n, Builder& b) {
  const Value cache = n.input(0), update = n.input(1, cache.rank()), starts = n.optional_input(2);
  const int axis = n.axis("axis", -2, cache);
  const Term offsets{b, along_axis(b, iota(b, update.dim(axis)), axis, cache.rank())};
  Value indices = starts ? offsets + along_axis(b, as_list(b, starts), 0, cache.rank()) : offsets;
  if (n.choice("mode", {"linear", "circular"}) == 1) {
    indices = b.add(Binary{BinaryKind::kMod}, indices, b.dim(cache.dim(axis)));
  }
  n.bind(0, b.add(ScatterElements{axis}, cache, b.broadcast(indices, update.shape()), update));
}

// The stable order of the rows of a matrix: a sort by each column in turn, from the last.
Value lexicographic_order(Builder& b, Value rows) {
  const TopK sort{.k = rows.dim(0), .largest = false};
  const auto sort_by = [&](Builder& body, Value column, Value order) {
    const Value keys = body.add(Gather{0}, body.add(Gather{1}, rows, column), order);
    return body.add(Gather{}, order, body.add_results(sort, {keys})[1]);
  };
  const Value unsorted = iota(b, rows.dim(0));
  if (rows.dim(1) == 1) return sort_by(b, b.dim(0), unsorted);
  return build_loop(b, b.dim(rows.dim(1)), {}, {unsorted},
                    [&](Builder& body, Value step, const Values& order) {
                      const Value column = -1 - Term{body, step};
                      return Values{body.scalar(1, DType::kBool), sort_by(body, column, order[0])};
                    })[0];
}

// Sorts, and finds where each run of equal entries starts.
void import_unique(OnnxNode& n, Builder& b) {
  const Value given = n.input(0);
  const Value x = n.has("axis") ? given : b.reshape(given, {given.shape().element_count()});
  const int axis = n.axis("axis", 0, x);
  const Dim& size = x.dim(axis);
  const Value rows =
      b.reshape(move_axis(b, x, axis, 0), {size, x.shape().without(axis).element_count()});
  const auto pick = [&](Value from, Value at) { return Term{b, b.add(Gather{}, from, at)}; };
  const auto invert = [&](Value order, Value items) {
    return b.add(ScatterElements{}, items, order, items);
  };

  const Value order = lexicographic_order(b, rows);
  const Term position = iota(b, size);
  const Term sorted = pick(rows, order);
  const Value differs = sorted.apply(BinaryKind::kNotEqual, pick(sorted, position - 1));
  const Term starts_run = (position < 1) | reduce(b, ReduceKind::kMax, differs, {1}, false);
  const Value starts = as_list(b, true_positions(b, starts_run));
  const Term run = iota(b, starts.dim(0));
  const Term ends = pick(concatenate(b, {starts, b.dims({size})}, 0), run + 1);

  Value firsts = pick(order, starts), counts = ends - starts;
  Value inverse =
      invert(order, Term{b, b.add(Cumulative{}, starts_run.cast(DType::kI64).value)} - 1);
  if (!n.flag("sorted", true)) {
    const Values by_first = b.add_results(TopK{.k = starts.dim(0), .largest = false}, {firsts});
    firsts = by_first[0];
    counts = pick(counts, by_first[1]);
    inverse = pick(invert(by_first[1], run), inverse);
  }
  n.bind_all({{b.add(Gather{axis}, x, firsts)}, {firsts}, {inverse}, {counts}});
}

}  // namespace

void add_index_importers(ImporterTable& table) {
  table.add("Gather", import_gather);
  table.add("Scatter", import_scatter_elements);
  table.add("ScatterElements", import_scatter_elements);
  table.add("OneHot", import_one_hot);
  table.add("Compress", import_compress);
  table.add("ReverseSequence", import_reverse_sequence);
  table.add("TensorScatter", import_tensor_scatter);
  table.add("Unique", import_unique);
  table.add("GatherElements", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0);
    n.bind(0, b.add(GatherElements{n.axis("axis", 0, x)}, x, n.input(1)));
  });
  table.add("GatherND", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0);
    n.bind(0, b.add(GatherNd{n.axis("batch_dims", 0, x)}, x, n.input(1)));
  });
  table.add("ScatterND", [](OnnxNode& n, Builder& b) { bind_scatter(n, b, ScatterNd{}); });
  table.add("NonZero", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0);  // A scalar counts as a vector, as in NumPy and ONNX Runtime.
    n.bind(0, b.transpose(true_positions(b, x.rank() == 0 ? b.reshape(x, {1}) : x), {1, 0}));
  });
}

}  // namespace pippin::onnx
