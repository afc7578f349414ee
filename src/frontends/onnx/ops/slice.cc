// Operators that cut and pad.
#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

// `clamp_slice`, done in the graph: such bounds are often the extremes of i64, which no symbol
// could take without overflowing.
SliceRange clamp_at_run_time(Builder& b, const Dim& extent, Term start, Term end, Term step) {
  const Term size{b, b.dim(extent)};
  const Term lowest = -(step < 0).cast(DType::kI64);
  const auto position = [&](Term bound, Value low) {
    return clamp((bound < 0).select(bound + size, bound), low, size + lowest);
  };
  const Term first = position(start, size.number(0));
  const Term count = -(first - position(end, lowest)).apply(BinaryKind::kFloorDiv, step);
  return {read_size(b, first.apply(BinaryKind::kMax, 0.0)),
          read_size(b, count.apply(BinaryKind::kMax, 0.0))};
}

// Going backwards from before the first element, ONNX takes that element where Python takes none.
std::optional<Dim> backward_start(const std::optional<Dim>& start, const Dim& extent) {
  if (!start || start->lower_bound() >= -1) return start;
  if (!start->is_static()) return std::nullopt;
  return max(extent + std::max(start->value(), -Dim::kUnbounded / 2), 0);
}

// Each list has one entry for each of `axes`.
Value slice(Builder& b, Value x, const Ints& axes, Value starts, Value ends, Value steps) {
  const auto known_starts = known_elements(starts), known_ends = known_elements(ends);
  const auto known_steps = known_elements(steps);
  require(known_starts.size() == axes.size() && known_ends.size() == axes.size() &&
              known_steps.size() == axes.size(),
          "starts, ends, axes and steps differ in length: {}, {}, {} and {}", known_starts.size(),
          known_ends.size(), axes.size(), known_steps.size());
  Slice op = whole_slice(x.shape());
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const auto entry = [&](Value list) { return Term{b, take(b, list, 0, i)}; };
    const bool has_step = known_steps[i] && known_steps[i]->is_static();
    // Any longer step also takes just one element.
    const int64_t step =
        has_step ? std::clamp<int64_t>(known_steps[i]->value(), -INT32_MAX, INT32_MAX) : 1;
    require(step != 0, "a step cannot be 0");
    const std::optional<Dim> start =
        step > 0 ? known_starts[i] : backward_start(known_starts[i], x.dim(axis));
    SliceRange range =
        has_step && start && known_ends[i]
            ? clamp_slice(x.dim(axis), start, known_ends[i], step)
            : clamp_at_run_time(b, x.dim(axis), entry(starts), entry(ends), entry(steps));
    if (!has_step) {
      const Value indices = iota(b, range.size) * entry(steps) + b.dim(range.start);
      x = b.add(Gather{axis}, x, indices);
      range.start = 0;
    }
    op.starts[axis] = range.start;
    op.sizes[axis] = range.size;
    op.steps[axis] = step;
  }
  return Op(op) == Op(whole_slice(x.shape())) ? x : b.add(op, x);
}

void import_slice(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const Value starts = as_list(b, n.operand("starts", 1)), ends = as_list(b, n.operand("ends", 2));
  const Value axes = n.optional_operand("axes", 3), given_steps = n.optional_input(4);
  const int count = list_length(starts, "starts");
  const Value steps = given_steps ? as_list(b, given_steps) : b.full({count}, 1, DType::kI64);
  if (const std::optional<Ints> known = axes ? known_ints(axes) : axis_range(0, count)) {
    return n.bind(0, slice(b, x, normalize_axes(*known, x.rank()), starts, ends, steps));
  }
  const Value zeros = b.full({x.rank()}, 0, DType::kI64), ones = b.full({x.rank()}, 1, DType::kI64);
  n.bind(0, slice(b, x, axis_range(0, x.rank()), spread_over_axes(b, starts, axes, zeros),
                  spread_over_axes(b, ends, axes, b.dims(x.shape())),
                  given_steps ? spread_over_axes(b, steps, axes, ones) : ones));
}

void import_split(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const int axis = n.axis("axis", 0, x);
  const int count = n.output_count();
  require(n.integer("num_outputs", count) == count, "num_outputs is not its {} outputs", count);
  const Dim& extent = x.dim(axis);
  Shape sizes;
  if (const Value given = n.optional_operand("split", 1)) {
    const std::optional<Ints> known = known_ints(given);
    sizes = known ? Shape(*known) : read_sizes(b, given);
  } else {
    // Before opset 18 the parts must be equal; since then the last may be smaller.
    const Dim part = n.has("num_outputs") ? ceil_div(extent, count) : floor_div(extent, count);
    sizes = Shape(count, part);
    if (n.has("num_outputs")) sizes.back() = extent - part * (count - 1);
  }
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  require(sizes.rank() == count && may_equal(total, extent),
          "cannot split axis {} of {} into {} of sizes {}", axis, x.type(),
          count_of(count, "output"), sizes);
  const Values parts = split(b, x, axis, sizes);
  for (int i = 0; i < count; ++i) n.bind(i, parts[i]);
}

void import_pad(OnnxNode& n, Builder& b) {
  Value x = n.input(0);
  const Value pads = as_list(b, n.operand(n.opset() < 2 ? "paddings" : "pads", 1));
  const Value value = n.optional_operand("value", 2), axes = n.optional_input(3);
  const auto mode = static_cast<PadMode>(n.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const int count = axes ? list_length(axes, "axes") : x.rank();
  require(list_length(pads, "pads") == 2 * count, "padding {} axes of {} takes {} pads, not {}",
          count, x.type(), 2 * count, pads.dim(0));

  // Positions in the list of pads, for the two sides of each axis.
  const Value positions =
      axes ? b.add(Gather{}, iota(b, x.rank()).value, as_list(b, axes).value) : Value{};
  const Value slots =
      axes ? concatenate(b, {positions, Term{b, positions} + x.rank()}, 0) : Value{};
  const Value all = spread_over_axes(b, pads, slots, b.full({2 * x.rank()}, 0, DType::kI64));
  Shape amounts = read_sizes(b, all, -Dim::kUnbounded);
  if (mode != PadMode::kConstant) {  // What is cropped away is not repeated.
    Shape crops;
    for (Dim& amount : amounts) {
      crops.push_back(min(amount, 0));
      amount = max(amount, 0);
    }
    x = pad(b, x, crops.before(x.rank()), crops.from(x.rank()));
  }
  n.bind(0, pad(b, x, amounts.before(x.rank()), amounts.from(x.rank()), mode,
                value ? as_scalar(b, value).cast(x.dtype()) : Value{}));
}

void import_center_crop_pad(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const Ints axes = normalize_axes(n.integers("axes", axis_range(0, x.rank())), x.rank());
  const Shape sizes = read_sizes(b, n.input(1));
  require(sizes.size() == axes.size(), "shape {} does not fit axes {}", sizes, to_string(axes));
  Shape before(x.rank(), Dim(0)), after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.shape()[axes[i]];
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(0 - growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  n.bind(0, pad(b, x, before, after));
}

// An experimental operator that ONNX later dropped.
void import_crop(OnnxNode& n, Builder& b) {
  const Value x = n.input(0, 4);
  const Ints border = n.integers("border"), size = n.integers("scale", Ints{});
  require(border.size() == 4 && (size.empty() || size.size() == 2),
          "border must have 4 entries, and scale 2");
  Slice op = whole_slice(x.shape());
  op.starts = {0, 0, border[1], border[0]};
  op.sizes[2] = size.empty() ? x.dim(2) - border[1] - border[3] : size[0];
  op.sizes[3] = size.empty() ? x.dim(3) - border[0] - border[2] : size[1];
  n.bind(0, b.add(op, x));
}

}  // namespace

void add_slice_importers(ImporterTable& table) {
  table.add("Slice", import_slice);
  table.add("Split", import_split);
  table.add("Pad", import_pad);
  table.add("CenterCropPad", import_center_crop_pad);
  table.add("Crop", import_crop);
  table.add("Trilu", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0), k = n.optional_input(1);
    require(x.rank() >= 2, "it needs a matrix, but got {}", x.type());
    n.bind(0, triangle(b, x, k ? as_scalar(b, k) : b.dim(0), n.flag("upper", true)));
  });
}

}  // namespace pippin::onnx
