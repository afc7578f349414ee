// Resize and its older forms, and sampling on a grid.
#include "ir/ops/resample.h"

#include <algorithm>
#include <cmath>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

using U = UnaryKind;
using B = BinaryKind;

// ONNX's Resize: the IR's, with scales that may be computed and a region to crop.
struct GeneralResize {
  Resize op;
  Value scales;                  // f32[rank]. Absent if they follow from the sizes.
  Value crop_starts, crop_ends;  // f32[rank], for "tf_crop_and_resize".
  float extrapolation = 0;
};

// Where in the input each position along an axis of the result lies.
Term source_coordinates(Builder& b, const GeneralResize& r, int axis, Term in, Term scale) {
  const Term x = iota(b, r.op.sizes[axis], DType::kF32);
  const Term out = size_as(b, r.op.sizes[axis], DType::kF32);
  const auto spanning = [&] { return x * (in - 1) / (out - 1).apply(B::kMax, 1.0); };
  const auto centred = [&] { return (x + 0.5) / scale - 0.5; };
  if (r.crop_starts) {
    const Term start{b, take(b, r.crop_starts, 0, axis)}, end{b, take(b, r.crop_ends, 0, axis)};
    return (out > 1).select(start * (in - 1) + spanning() * (end - start),
                            x + (start + end) * 0.5 * (in - 1));
  }
  switch (r.op.coordinates) {
    case Coordinates::kHalfPixel: return centred();
    case Coordinates::kHalfPixelSymmetric: return centred() + (in - out / scale) * 0.5;
    case Coordinates::kPytorchHalfPixel: return (out > 1).select(centred(), x);
    case Coordinates::kAsymmetric: return x / scale;
    case Coordinates::kTfHalfPixelForNearest: return (x + 0.5) / scale;
    case Coordinates::kAlignCorners:
      require_at_run_time(b, in * scale - out < 0.01,
                          "Resize with align_corners and computed scales that give a fractional "
                          "size is not supported: ONNX and ONNX Runtime disagree on its meaning\n"
                          "  help: give it sizes in place of scales");
      return spanning();
  }
  PIPPIN_UNREACHABLE();
}

Term nearest_position(Term x, NearestRounding rounding) {
  switch (rounding) {
    case NearestRounding::kHalfDown: return (x - 0.5).apply(U::kCeil);
    case NearestRounding::kHalfUp: return (x + 0.5).apply(U::kFloor);
    case NearestRounding::kFloor: return x.apply(U::kFloor);
    case NearestRounding::kCeil: return x.apply(U::kCeil);
  }
  PIPPIN_UNREACHABLE();
}

Term filter_weight(const Resize& op, Term offset) {
  const Term d = offset.apply(U::kAbs);
  if (op.mode == Interpolation::kLinear) return (1 - d).apply(U::kRelu);
  const double a = op.cubic_a;
  const Term inner = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Term outer = (((d - 5) * d + 8) * d - 4) * a;
  return (d <= 1).select(inner, (d < 2).select(outer, d.number(0)));
}

// One axis of a Resize, as a weighted sum of gathered taps.
Value resample_axis(Builder& b, const GeneralResize& r, Value x, int axis) {
  const Term in = size_as(b, x.dim(axis), DType::kF32);
  const Term scale = r.scales ? Term{b, take(b, r.scales, 0, axis)}
                              : size_as(b, r.op.sizes[axis], DType::kF32) / in;
  const Term centres = source_coordinates(b, r, axis, in, scale);
  const auto inside = [&](Term at) { return (at >= 0) & (at <= in - 1); };
  const auto gather = [&](Term at) {
    return Term{b, b.add(Gather{axis}, x, clamp(at, at.number(0), in - 1).cast(DType::kI64).value)};
  };
  const auto aligned = [&](Value v) {
    return Term{b, b.reshape(v, concat(v.shape(), Shape(x.rank() - axis - 1, Dim(1))))};
  };

  Value result;
  if (r.op.mode == Interpolation::kNearest) {
    result = gather(nearest_position(centres, r.op.rounding));
  } else {
    const Term squash = r.op.antialias ? scale.apply(B::kMin, 1.0) : scale.number(1);
    const Term reach = ((r.op.mode == Interpolation::kLinear ? 1 : 2) / squash).apply(U::kCeil);
    const Term centre{b, unsqueeze(b, centres, {1})};
    const Term taps =
        centre.apply(U::kFloor) + (iota(b, 2 * read_size(b, reach), DType::kF32) - reach + 1);
    const Term all = filter_weight(r.op, (taps - centre) * squash);
    const Term kept = r.op.exclude_outside ? inside(taps).select(all, all.number(0)) : all;
    const Term weights = kept / reduce(b, ReduceKind::kSum, kept, {1}, true);
    result = reduce(b, ReduceKind::kSum, gather(taps) * aligned(weights.cast(x.dtype())),
                    {axis + 1}, false);
  }
  if (!r.crop_starts) return result;
  return aligned(inside(centres)).select(result, b.scalar(r.extrapolation, x.dtype()));
}

Value resize(Builder& b, GeneralResize r, Value x) {
  const DType dtype = x.dtype();
  if (!is_float(dtype) && r.op.mode != Interpolation::kNearest) x = b.cast(x, DType::kF32);
  if (r.crop_starts || (r.scales && !r.scales.constant())) {
    for (int axis = 0; axis < x.rank(); ++axis) x = resample_axis(b, r, x, axis);
    return b.cast(x, dtype);
  }
  if (r.scales) {
    const std::span<const float> scales = r.scales.constant()->data<float>();
    r.op.scales.assign(scales.begin(), scales.end());
  }
  return b.cast(b.add(r.op, x), dtype);
}

// Each size times its scale, plus `rounding`, truncated: in f32, as ONNX Runtime does it.
Shape scaled_sizes(Builder& b, const Shape& shape, Value scales, double rounding = 0) {
  constexpr int64_t kDenominator = 1024;
  Shape sizes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Term scale{b, take(b, scales, 0, axis)};
    require_at_run_time(b, (scale > 0) & (scale < 0x1p31), "scales must be positive and finite");
    const double numerator = uniform_value(scale).value_or(NAN) * kDenominator;
    if (numerator == std::floor(numerator) && rounding == 0) {
      sizes.push_back(floor_div(shape[axis] * static_cast<int64_t>(numerator), kDenominator));
    } else {
      sizes.push_back(read_size(b, size_as(b, shape[axis], DType::kF32) * scale + rounding));
    }
  }
  return sizes;
}

Interpolation interpolation(OnnxNode& n, Interpolation fallback) {
  using enum Interpolation;
  constexpr Interpolation kModes[] = {kNearest, kLinear, kCubic, kLinear, kCubic};
  return kModes[n.choice("mode", {"nearest", "linear", "cubic", "bilinear", "bicubic"},
                         static_cast<int>(fallback))];
}

// Upsample, and Resize in opset 10.
void import_upsample(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  GeneralResize r;
  r.scales = n.has("width_scale") ? b.constant(Tensor::of<float>(
                                        {4}, {1, 1, n.real("height_scale"), n.real("width_scale")}))
                                  : b.cast(n.operand("scales", 1), DType::kF32);
  r.scales = spread_over_axes(b, r.scales, {}, b.full({x.rank()}, 1, DType::kF32));
  r.op.sizes = scaled_sizes(b, x.shape(), r.scales);
  r.op.mode = interpolation(n, Interpolation::kNearest);
  r.op.coordinates = Coordinates::kAsymmetric;
  // The opset leaves rounding open; ONNX Runtime rounds up when it shrinks.
  const bool shrinks = uniform_value(Term{b, r.scales} <= 1) == 1.0;
  r.op.rounding = shrinks ? NearestRounding::kCeil : NearestRounding::kFloor;
  n.bind(0, resize(b, r, x));
}

void import_resize(OnnxNode& n, Builder& b) {
  if (n.opset() < 11) return import_upsample(n, b);
  const Value x = n.input(0), roi = n.optional_input(1);
  const Value scales = n.optional_input(2), sizes = n.optional_input(3);
  require(!scales != !sizes, "it needs either scales or sizes");
  const Value axes = n.optional_operand("axes", 4);
  const auto per_axis = [&](Value values, double fallback) {
    return spread_over_axes(b, b.cast(values, DType::kF32), axes,
                            b.full({x.rank()}, fallback, DType::kF32));
  };

  GeneralResize r{.extrapolation = n.real("extrapolation_value", 0)};
  r.op.mode = interpolation(n, Interpolation::kNearest);
  r.op.rounding = static_cast<NearestRounding>(
      n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  r.op.cubic_a = n.real("cubic_coeff_a", -0.75f);
  r.op.exclude_outside = n.flag("exclude_outside");
  r.op.antialias = n.flag("antialias") && r.op.mode != Interpolation::kNearest;
  const int coordinates =
      n.choice("coordinate_transformation_mode",
               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  if (coordinates <= static_cast<int>(Coordinates::kTfHalfPixelForNearest)) {
    r.op.coordinates = static_cast<Coordinates>(coordinates);
  } else {
    require(bool(roi), "tf_crop_and_resize needs a region of interest");
    const Value corners = reshape_inferring(b, roi, {2, -1});
    r.crop_starts = per_axis(take(b, corners, 0, 0), 0);
    r.crop_ends = per_axis(take(b, corners, 0, 1), 1);
  }

  const int policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (scales) {
    r.scales = per_axis(scales, 1);
    r.op.sizes = scaled_sizes(b, x.shape(), r.scales);
  } else if (policy == 0) {
    r.op.sizes = read_sizes(b, spread_over_axes(b, as_list(b, sizes), axes, b.dims(x.shape())));
  } else {
    const Value old = axes ? b.add(Gather{}, b.dims(x.shape()), axes) : b.dims(x.shape());
    const Value ratios = as_list(b, sizes).cast(DType::kF32) / b.cast(old, DType::kF32);
    const Value ratio =
        reduce(b, policy == 1 ? ReduceKind::kMin : ReduceKind::kMax, ratios, {0}, true);
    r.scales = per_axis(b.broadcast(ratio, ratios.shape()), 1);
    r.op.sizes = scaled_sizes(b, x.shape(), r.scales, 0.5);
  }
  n.bind(0, resize(b, r, x));
}

void import_grid_sample(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), grid = n.input(1);
  const GridSample op{
      interpolation(n, Interpolation::kLinear),
      static_cast<OutsideGrid>(n.choice("padding_mode", {"zeros", "border", "reflection"})),
      n.flag("align_corners")};
  const DType dtype =
      is_float(x.dtype()) && size_of(x.dtype()) >= size_of(grid.dtype()) ? x.dtype() : grid.dtype();
  n.bind(0, b.cast(b.add(op, b.cast(x, dtype), b.cast(grid, dtype)), x.dtype()));
}

void import_affine_grid(OnnxNode& n, Builder& b) {
  const Value theta = n.input(0, 3);
  const Shape size = read_sizes(b, n.input(1));
  require(size.rank() == 4 || size.rank() == 5, "size {} must have 4 or 5 entries", size);
  const Shape plane = size.from(2);
  const bool align_corners = n.flag("align_corners");
  Values coordinates;
  for (int axis = plane.rank() - 1; axis >= 0; --axis) {
    const Term i = iota(b, plane[axis], theta.dtype());
    const Term count = size_as(b, plane[axis], theta.dtype());
    const Term line = align_corners ? 2 * i / (count - 1).apply(B::kMax, 1.0) : (2 * i + 1) / count;
    coordinates.push_back(b.broadcast(along_axis(b, line - 1, axis, plane.rank()), plane));
  }
  coordinates.push_back(b.full(plane, 1, theta.dtype()));
  const Value points = flatten(b, stack(b, coordinates, -1), 0, -2);
  const Value grid = matmul(b, points, swap_axes(b, theta, 1, 2));
  n.bind(0, b.reshape(grid, concat(plane.inserting(0, theta.dim(0)), {plane.rank()})));
}

}  // namespace

void add_resample_importers(ImporterTable& table) {
  table.add("Resize", import_resize);
  table.add("Upsample", import_upsample);
  table.add("GridSample", import_grid_sample);
  table.add("com.microsoft.GridSample", import_grid_sample);
  table.add("AffineGrid", import_affine_grid);
}

}  // namespace pippin::onnx
