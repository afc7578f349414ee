#include "ir/ops/resample.h"

#include <cmath>

#include "ir/ops/checks.h"

namespace pippin {

EnumNames enum_names(Interpolation) {
  static constexpr std::string_view kNames[] = {"nearest", "linear", "cubic"};
  return kNames;
}

EnumNames enum_names(Coordinates) {
  static constexpr std::string_view kNames[] = {"half_pixel",         "half_pixel_symmetric",
                                                "pytorch_half_pixel", "align_corners",
                                                "asymmetric",         "tf_half_pixel_for_nearest"};
  return kNames;
}

EnumNames enum_names(NearestRounding) {
  static constexpr std::string_view kNames[] = {"half_down", "half_up", "floor", "ceil"};
  return kNames;
}

EnumNames enum_names(OutsideGrid) {
  static constexpr std::string_view kNames[] = {"zeros", "border", "reflection"};
  return kNames;
}

TensorType Resize::infer(const TensorType& x) const {
  if (mode != Interpolation::kNearest) require_float(x);
  require_per_axis(sizes.size(), x.rank(), "sizes");
  if (!scales.empty()) require_per_axis(scales.size(), x.rank(), "scales");
  for (const float scale : scales) {
    require(scale > 0 && std::isfinite(scale), "scale {} is not a positive number", scale);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(x.shape[axis] != 0 || may_equal(sizes[axis], 0), "cannot enlarge the empty {} to {}", x,
            sizes);
  }
  return {x.dtype, sizes};
}

TensorType GridSample::infer(const TensorType& x, const TensorType& grid) const {
  require_float(x);
  require_float(grid);
  require(x.rank() >= 3 && grid.rank() == x.rank() && may_equal(grid.shape[0], x.shape[0]) &&
              may_equal(grid.shape.back(), x.rank() - 2),
          "grid {} must be [batch, positions..., one coordinate per spatial axis of {}]", grid, x);
  constexpr int kMaxSpatialAxes = 5;  // Each multiplies the elements that one point reads.
  require(x.rank() - 2 <= kMaxSpatialAxes, "cannot sample {}: the limit is {} spatial axes", x,
          kMaxSpatialAxes);
  require(x.shape.from(2).element_count() != 0, "cannot sample the empty {}", x);
  return {x.dtype, concat(x.shape.before(2), grid.shape.before(grid.rank() - 1).from(1))};
}

}  // namespace pippin
