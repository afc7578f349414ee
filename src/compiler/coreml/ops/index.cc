#include "ir/ops/index.h"

#include <algorithm>

#include "compiler/coreml/checks.h"
#include "compiler/coreml/ops/stored_weights.h"
#include "compiler/coreml/range_checks.h"
#include "ir/ops/core.h"
#include "ir/ops/layout.h"
#include "ir/ops/reduce.h"

namespace pippin::coreml {
namespace {

bool is_never_negative(Value indices) {
  Node node = indices.producer();
  while (node.as<Reshape>() || node.as<Transpose>() || node.as<Broadcast>() || node.as<Slice>()) {
    indices = node.input(0);
    node = indices.producer();
  }
  return node.as<Iota>() || node.as<ArgReduce>() || (node.as<TopK>() && indices.index() == 1);
}

// The node's second input, with the size of its axis added to each negative index, which Core ML
// does not take. With several `extents`, they go along the last axis.
Var read_indices(const Site& site, const Shape& extents) {
  const Var indices = site.input(1);
  if (is_never_negative(site.node.input(1)) || indices.fill() >= 0) return indices;
  if (const std::optional<Tensor> elements = indices.elements()) {
    Ints values = elements->to_ints();
    if (std::ranges::min(values) >= 0) return indices;
    if (extents.is_static()) {
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i] < 0) values[i] += extents[i % extents.size()].value();
      }
      return reshape(site.mil.ints(values), indices.shape);
    }
  }
  return reshape(select(indices < 0, indices + site.mil.sizes(extents), indices), indices.shape);
}

// A constant index outside its axis is an error that Core ML would not report.
bool has_index_out_of_range(const Site& site, const Shape& extents) {
  const Tensor* indices = site.node.input(1).constant();
  if (!indices) return false;
  const Ints values = indices->to_ints();
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t extent = extents[i % extents.size()].upper_bound();
    if (values[i] >= extent || values[i] < -extent) return true;
  }
  return false;
}

Lowered decline_out_of_range() { return decline("a constant index is outside its axis"); }

// Whether Core ML should validate the node's indices. Where it cannot, assertions do.
bool validates(const Site& site) {
  return site.mil.supports(kStopsRunsSince) && !has_safe_indices(site.node);
}

// In a flattened tensor, an index beyond its axis would point into the next row. So the offsets
// that come from such `indices` become -1. With several `extents`, those go along the last axis.
Var keep_out_of_range(const Site& site, const Var& offsets, const Var& indices,
                      const Shape& extents) {
  if (!validates(site)) return offsets;
  Var margin = minimum(indices, site.mil.sizes(extents) - 1 - indices);
  if (extents.rank() > 1) margin = reduce("reduce_min", margin, {margin.rank() - 1});
  return select(reshape(margin, offsets.shape) < 0, like(offsets, -1), offsets);
}

// MIL indexes numbers only.
Var read_numbers(const Site& site, int index) {
  const Var x = site.input(index);
  return x.dtype == DType::kBool ? cast(x, DType::kI32) : x;
}

Var restore_type(const Site& site, const Var& x) { return cast(x, site.type().dtype); }

// Where each element of `indices` points in the flattened `x`.
Var element_offsets(const Var& x, const Var& indices, int axis) {
  MilBuilder& mil = *x.mil;
  const auto stride = [&](int of) { return mil.size(x.shape.from(of + 1).element_count()); };
  Var offsets = indices * stride(axis);
  for (int other = 0; other < x.rank(); ++other) {
    const Dim& size = indices.dim(other);
    if (other == axis || size == 1) continue;
    offsets = offsets +
              reshape(iota(mil, size) * stride(other), Shape(x.rank() - other, 1).with(0, size));
  }
  return flatten(offsets);
}

// Turns coordinates, along the last axis, into row numbers among all that they can address.
Var row_numbers(const Var& coordinates, const Shape& extents) {
  if (extents.rank() == 1) return coordinates;
  Shape strides;
  for (int axis = 0; axis < extents.rank(); ++axis)
    strides.push_back(extents.from(axis + 1).element_count());
  if (const auto elements = coordinates.elements();
      elements && !strides.empty() && strides.is_static()) {
    Ints rows(elements->size() / strides.rank());
    const Ints values = elements->to_ints();
    for (size_t i = 0; i < values.size(); ++i) {
      rows[i / strides.size()] += values[i] * strides[i % strides.size()].value();
    }
    return reshape(coordinates.mil->ints(rows), coordinates.shape.with(coordinates.rank() - 1, 1));
  }
  return reduce("reduce_sum", coordinates * coordinates.mil->sizes(strides),
                {coordinates.rank() - 1});
}

Var as_rows(const Var& x, int first_column_axis) {
  return reshape(x, {x.shape.before(first_column_axis).element_count(),
                     x.shape.from(first_column_axis).element_count()});
}

Lowered lower_gather(const Gather& op, const Site& site) {
  const Shape extents = indexed_sizes(site.node);
  if (has_index_out_of_range(site, extents)) return decline_out_of_range();
  const Var indices = read_indices(site, extents);
  if (const auto rows = gather_from_codes(site, op.axis, indices, validates(site))) return *rows;
  return gather(site.input(0), op.axis, indices, validates(site));
}

Lowered lower_gather_elements(const GatherElements& op, const Site& site) {
  const Var x = read_numbers(site, 0);
  if (has_index_out_of_range(site, {x.dim(op.axis)})) return decline_out_of_range();
  const Var indices = read_indices(site, {x.dim(op.axis)});
  const Var covered =
      slice(x, Shape(x.rank(), 0), indices.shape.with(op.axis, x.dim(op.axis)), Ints(x.rank(), 1));
  const AxisView from(covered, op.axis), at(indices, op.axis);
  const Arguments arguments = with_validation(
      site.mil, validates(site), {{"x", from.x}, {"indices", at.x}, {"axis", from.axis}});
  return restore_type(site,
                      site.mil.op("gather_along_axis", arguments, TensorType{x.dtype, at.x.shape}));
}

// As a plain gather of rows, which takes any rank and batch axes on every opset.
Lowered lower_gather_nd(const GatherNd& op, const Site& site) {
  const Var x = site.input(0);
  const Dim& depth = site.node.input(1).dim(-1);
  const int row_rank = op.batch_rank + static_cast<int>(depth.value());
  const Shape extents = x.shape.before(row_rank).from(op.batch_rank);
  if (has_index_out_of_range(site, extents)) return decline_out_of_range();

  const Var coordinates = read_indices(site, extents);
  Var rows = as_rows(row_numbers(coordinates, extents), op.batch_rank);
  const Dim batch = rows.dim(0);
  if (batch != 1) {
    rows =
        rows + reshape(iota(site.mil, batch) * site.mil.size(extents.element_count()), {batch, 1});
  }
  if (batch != 1 || extents.rank() > 1) rows = keep_out_of_range(site, rows, coordinates, extents);
  return gather(as_rows(x, row_rank), 0, flatten(rows), validates(site));
}

const char* mode_name(ScatterMode mode) {
  switch (mode) {
    case ScatterMode::kReplace: return "update";
    case ScatterMode::kAdd: return "add";
    case ScatterMode::kMul: return "mul";
    case ScatterMode::kMin: return "min";
    case ScatterMode::kMax: return "max";
  }
  PIPPIN_UNREACHABLE();
}

Var scatter(const Site& site, std::string_view type, ScatterMode mode, const Var& x,
            const Var& indices, const Var& updates, int axis) {
  const Arguments arguments = {{"data", x},
                               {"indices", indices},
                               {"updates", updates},
                               {"axis", axis},
                               {"mode", mode_name(mode)}};
  const Var result = site.mil.op(type, with_validation(site.mil, validates(site), arguments),
                                 TensorType{x.dtype, x.shape});
  const bool may_overflow = mode == ScatterMode::kAdd || mode == ScatterMode::kMul;
  return restore_type(site, may_overflow ? wrap_to(result, site.dtype()) : result);
}

Lowered lower_scatter_elements(const ScatterElements& op, const Site& site) {
  const Var x = read_numbers(site, 0), updates = read_numbers(site, 2);
  if (has_index_out_of_range(site, {x.dim(op.axis)})) return decline_out_of_range();
  const Var indices = read_indices(site, {x.dim(op.axis)});
  const Shape others = x.shape.without(op.axis);
  if (x.rank() <= kMaxMilRank && others.is_static() && others == indices.shape.without(op.axis)) {
    return scatter(site, "scatter_along_axis", op.mode, x, indices, updates, op.axis);
  }
  const Var offsets =
      keep_out_of_range(site, element_offsets(x, indices, op.axis), indices, {x.dim(op.axis)});
  return scatter(site, "scatter", op.mode, flatten(x), offsets, flatten(updates), 0);
}

Lowered lower_scatter_nd(const ScatterNd& op, const Site& site) {
  const Var x = read_numbers(site, 0);
  const Value coordinates = site.node.input(1);
  const auto depth = static_cast<int>(coordinates.dim(-1).value());
  const Shape extents = x.shape.before(depth);
  if (has_index_out_of_range(site, extents)) return decline_out_of_range();
  const Var indices = read_indices(site, extents);
  Var rows = flatten(row_numbers(indices, extents));
  if (depth > 1) rows = keep_out_of_range(site, rows, indices, extents);
  const Var updates = as_rows(read_numbers(site, 2), coordinates.rank() - 1);
  return scatter(site, "scatter", op.mode, as_rows(x, depth), rows, updates, 0);
}

}  // namespace

void add_index_lowerings(LoweringTable& table) {
  table.add(lower_gather);
  table.add(lower_gather_elements);
  table.add(lower_gather_nd);
  table.add(lower_scatter_elements);
  table.add(lower_scatter_nd);
}

}  // namespace pippin::coreml
