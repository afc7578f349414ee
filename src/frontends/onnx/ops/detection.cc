// The operators of object detectors.
#include <cmath>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/control.h"
#include "ir/ops/index.h"
#include "ir/ops/resample.h"
#include "ir/ops/suppress.h"

namespace pippin::onnx {
namespace {

void import_non_max_suppression(OnnxNode& n, Builder& b) {
  Value boxes = b.cast(n.input(0, 3), DType::kF32);
  const Value scores = b.cast(n.input(1, 3), DType::kF32);
  if (n.flag("center_point_box")) {
    const Term centres{b, slice_axis(b, boxes, 2, {0, 2})};
    const Term halves = Term{b, slice_axis(b, boxes, 2, {2, 2})} * 0.5;
    boxes = concatenate(b, {centres - halves, centres + halves}, 2);
  }
  const auto setting = [&](int index, double fallback, DType dtype) {
    const Value given = n.optional_input(index);
    return given ? as_scalar(b, given).cast(dtype) : b.scalar(fallback, dtype);
  };
  const NonMaxSuppression op{b.fresh_dim(0, scores.shape().element_count().upper_bound())};
  n.bind(0, b.add(op, boxes, scores, setting(2, 0, DType::kI64), setting(3, 0, DType::kF32),
                  setting(4, -INFINITY, DType::kF32)));
}

// Along one axis of a region, the pixels that each bin reads and their weights: [bins, taps].
struct Taps {
  Value indices, weights;
  Value samples;  // How many points a bin is sampled at; each has two taps.
};

Taps region_taps(Term start, Term length, const Dim& extent, int64_t bins, int64_t sampling_ratio) {
  Builder& b = start.builder;
  const Term bin = length / static_cast<double>(bins);
  const Term samples = sampling_ratio > 0 ? bin.number(static_cast<double>(sampling_ratio))
                                          : bin.apply(UnaryKind::kCeil).apply(UnaryKind::kRelu);
  const Term size = size_as(b, extent, DType::kF32);
  const Term points = start + unsqueeze(b, iota(b, bins, DType::kF32) * bin, {1}) +
                      (iota(b, read_size(b, samples), DType::kF32) + 0.5) * bin / samples;
  const Term inside = ((points >= -1) & (points <= size)).cast(DType::kF32);
  const Term at = clamp(points, size.number(0), size - 1);
  const Term low = at.apply(UnaryKind::kFloor), high = (low + 1).apply(BinaryKind::kMin, size - 1);
  return {b.cast(concatenate(b, {low, high}, 1), DType::kI64),
          concatenate(b, {(1 - (at - low)) * inside, (at - low) * inside}, 1), samples};
}

// A loop over the regions, since each may be sampled at its own number of points.
void import_roi_align(OnnxNode& n, Builder& b) {
  const Value x = b.cast(n.input(0, 4), DType::kF32), images = n.input(2, 1);
  const bool average = n.choice("mode", {"avg", "max"}) == 0;
  const bool half_pixel = n.choice("coordinate_transformation_mode",
                                   {"output_half_pixel", "half_pixel"}, n.opset() >= 16);
  const int64_t bins[] = {n.count("output_height", 1), n.count("output_width", 1)};
  const int64_t sampling_ratio = n.integer("sampling_ratio", 0);
  const Value corners = Term{b, n.input(1, 2)}.cast(DType::kF32) * n.real("spatial_scale", 1) -
                        (half_pixel ? 0.5 : 0.0);

  const auto pool_region = [&](Builder& body, Value region, const Values&) {
    const Value box = body.add(Gather{}, corners, region);
    const auto taps_along = [&](int axis) {
      const Term start{body, take(body, box, 0, 1 - axis)};
      const Term length = Term{body, take(body, box, 0, 3 - axis)} - start;
      return region_taps(start, half_pixel ? length : length.apply(BinaryKind::kMax, 1.0),
                         x.dim(axis + 2), bins[axis], sampling_ratio);
    };
    const Taps rows = taps_along(0), columns = taps_along(1);
    const Value image = body.add(Gather{}, x, body.add(Gather{}, images, region));
    const Value pixels =
        body.add(Gather{3}, body.add(Gather{1}, image, rows.indices), columns.indices);
    const Term weighted =
        Term{body, pixels} * (Term{body, unsqueeze(body, rows.weights, {2, 3})} * columns.weights);
    const Term pooled{
        body, reduce(body, average ? ReduceKind::kSum : ReduceKind::kMax, weighted, {2, 4}, false)};
    const Term count = Term{body, rows.samples} * columns.samples;
    return Values{body.scalar(1, DType::kBool),
                  (count > 0).select(average ? pooled / count : pooled, count.number(0))};
  };
  const Value pooled = build_loop(b, b.dim(corners.dim(0)), {}, {}, pool_region)[0];
  n.bind(0, b.cast(b.reshape(pooled, pooled.shape().with(0, corners.dim(0))), n.input(0).dtype()));
}

// Samples the input where each tap of each window lands, and then mixes the samples as channels.
void import_deform_conv(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), weight = n.input(1);
  const Conv op = read_conv(n, x, weight);
  const int rank = op.window.rank();
  const Value offsets = n.input(2, rank + 2), mask = n.optional_input(4);
  const Shape kernel = weight.shape().from(2), plane = offsets.shape().from(2);
  const Dim taps = kernel.element_count(), images = x.dim(0) * n.count("offset_group", 1);
  const Shape expected =
      op.infer(x.type(), weight.type(), {x.dtype(), {weight.dim(0)}}).shape.from(2);
  require(may_equal(plane, expected), "offsets {} do not fit a result of size {}", offsets.type(),
          expected);
  const Value shifts = b.reshape(offsets, concat({images, taps, rank}, plane));

  Values coordinates;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const Term tap = (iota(b, taps) / b.dim(kernel.from(axis + 1).element_count()))
                         .apply(BinaryKind::kMod, b.dim(kernel[axis]));
    const Term origin =
        iota(b, plane[axis]) * b.dim(op.window.strides[axis]) - b.dim(op.window.pads_before[axis]);
    const Term regular =
        Term{b, along_axis(b, tap * b.dim(op.window.dilations[axis]), 0, rank + 1)} +
        along_axis(b, origin, axis + 1, rank + 1);
    const Term position = regular.cast(x.dtype()) + take(b, shifts, 2, axis);
    coordinates.push_back((position * 2 + 1) / size_as(b, x.dim(axis + 2), x.dtype()) - 1);
  }
  const Value grid = flatten(b, stack(b, coordinates, -1), 1, 2);
  const Dim channels = floor_div(x.dim(1), n.count("offset_group", 1));
  Value samples =
      b.add(GridSample{}, b.reshape(x, concat({images, channels}, x.shape().from(2))), grid);
  if (mask) samples = Term{b, samples} * b.reshape(mask, samples.shape().with(1, 1));

  const Shape pointwise = concat({weight.dim(0), weight.dim(1) * taps}, Shape(rank, Dim(1)));
  n.bind(0, conv(b, {Window::unit(rank), op.groups},
                 b.reshape(samples, concat({x.dim(0), x.dim(1) * taps}, plane)),
                 b.reshape(weight, pointwise), n.optional_input(3)));
}

}  // namespace

void add_detection_importers(ImporterTable& table) {
  table.add("NonMaxSuppression", import_non_max_suppression);
  table.add("RoiAlign", import_roi_align);
  table.add("DeformConv", import_deform_conv);
}

}  // namespace pippin::onnx
