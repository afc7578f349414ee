// Gathers and scatters.
#include "ir/ops/index.h"

#include <algorithm>

#include "frontends/coreml/call.h"
#include "ir/compose/shapes.h"
#include "ir/ops/core.h"

namespace pippin::coreml {
namespace {

bool provably_not_negative(Value indices) {
  if (is_unsigned(indices.dtype())) return true;
  if (const Tensor* tensor = indices.constant()) return fits(*tensor, DType::kU32);
  const std::optional<Shape> sizes = known_dims(indices);
  return sizes && std::ranges::all_of(*sizes, [](const Dim& d) { return d.lower_bound() >= 0; });
}

// The IR stops at an index that is out of range, and counts a negative one from the end as MIL
// once did. Since CoreML7 that too is undefined, so it must not pass here and fail on a device.
Value read_indices(Call& call, Builder& b) {
  const Value given = call.input("indices");
  require(is_integer(given.dtype()), "the indices must be integers, not {}", given.type());
  const Term indices{b, b.cast(given, DType::kI32)};
  if (!call.since(mil::Opset::kCoreML7)) return indices;
  const bool validates = call.flag("validate_indices");
  if (provably_not_negative(given)) return indices;
  if (call.context().purpose == Purpose::kRecompile)
    return validates ? (indices < 0).select(indices.number(INT32_MAX), indices).value
                     : indices.value;
  b.add_results(
      Assert{validates ? "an index is out of range"
                       : "an index is negative, which Core ML leaves undefined from iOS 17 on\n"
                         "  help: add the size of the axis to negative indices first"},
      {indices >= 0});
  return indices;
}

int read_batch_rank(Call& call, int limit) {
  const int64_t rank = call.since(mil::Opset::kCoreML6) ? call.integer("batch_dims", 0) : 0;
  require(0 <= rank && rank <= limit, "'batch_dims' is {}, but can be at most {}", rank, limit);
  return static_cast<int>(rank);
}

void import_gather(Call& call, Builder& b) {
  const Value x = call.input("x"), indices = read_indices(call, b);
  const int axis = call.axis("axis", x.rank(), 0);
  const int batch = read_batch_rank(call, std::min(axis, indices.rank()));
  if (batch == 0) return call.bind(b.add(Gather{axis}, x, indices));

  // This puts the indices' axes straight after the batch; those of x before `axis` belong there.
  Value result = b.add(GatherNd{batch}, move_axis(b, x, axis, batch), unsqueeze(b, indices, {-1}));
  for (int moved = 0; moved < axis - batch; ++moved) {
    result = move_axis(b, result, indices.rank() + moved, batch + moved);
  }
  call.bind(result);
}

// NumPy would broadcast and the IR would crop, but MIL wants the other axes equal.
void require_same_other_axes(Value x, Value indices, int axis) {
  require(x.rank() == indices.rank() &&
              may_equal(x.shape().without(axis), indices.shape().without(axis)),
          "the indices {} must match {} on every axis but {}", indices.type(), x.type(), axis);
}

struct Update {
  ScatterMode mode;
  Value values;
};

Update read_update(Call& call) {
  const Term updates = call.term("updates");
  const std::string mode = call.text("mode", "add");
  if (mode == "sub") return {ScatterMode::kAdd, -updates};
  if (mode == "div") return {ScatterMode::kMul, updates.apply(UnaryKind::kReciprocal)};
  return {call.choice<ScatterMode>("mode", "add",
                                   {{"update", ScatterMode::kReplace},
                                    {"add", ScatterMode::kAdd},
                                    {"mul", ScatterMode::kMul},
                                    {"min", ScatterMode::kMin},
                                    {"max", ScatterMode::kMax}}),
          updates};
}

void import_scatter(Call& call, Builder& b) {
  const Value data = call.input("data"), indices = read_indices(call, b);
  const int axis = call.axis("axis", data.rank(), 0);
  const auto [mode, updates] = read_update(call);
  const Dim count = indices.shape().element_count();
  const Value rows = move_axis(b, b.reshape(updates, data.shape().with(axis, count)), axis, 0);
  const Value result =
      b.add(ScatterNd{mode}, move_axis(b, data, axis, 0), b.reshape(indices, {count, 1}), rows);
  call.bind(move_axis(b, result, 0, axis));
}

}  // namespace

void add_index_importers(ImporterTable& table) {
  table.add("gather", import_gather);
  table.add("gather_along_axis", [](Call& call, Builder& b) {
    const Value x = call.input("x"), indices = read_indices(call, b);
    const int axis = call.axis("axis", x.rank(), 0);
    require_same_other_axes(x, indices, axis);
    call.bind(b.add(GatherElements{axis}, x, indices));
  });
  table.add("gather_nd", [](Call& call, Builder& b) {
    const Value x = call.input("x"), indices = read_indices(call, b);
    call.bind(b.add(GatherNd{read_batch_rank(call, x.rank())}, x, indices));
  });
  table.add("scatter", import_scatter);
  table.add("scatter_along_axis", [](Call& call, Builder& b) {
    const Value data = call.input("data"), indices = read_indices(call, b);
    const int axis = call.axis("axis", data.rank(), 0);
    require_same_other_axes(data, indices, axis);
    const auto [mode, updates] = read_update(call);
    call.bind(b.add(ScatterElements{axis, mode}, data, indices, updates));
  });
  table.add("scatter_nd", [](Call& call, Builder& b) {
    const auto [mode, updates] = read_update(call);
    call.bind(b.add(ScatterNd{mode}, call.input("data"), read_indices(call, b), updates));
  });
  table.add("non_zero", [](Call& call, Builder& b) {
    const Value x = b.cast(call.input("x"), DType::kBool);
    const Dim count = b.fresh_dim(0, x.shape().element_count().upper_bound());
    call.bind(b.cast(b.add(NonZero{count}, x), DType::kI32));
  });
}

}  // namespace pippin::coreml
