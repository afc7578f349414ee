// Interpolation. Modes and their formulas are those of ONNX's Resize and GridSample.
#pragma once

#include "ir/op.h"

namespace pippin {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };
enum class Coordinates : uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kTfHalfPixelForNearest,
};
enum class NearestRounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };
enum class OutsideGrid : uint8_t { kZeros, kBorder, kReflection };
EnumNames enum_names(Interpolation);
EnumNames enum_names(Coordinates);
EnumNames enum_names(NearestRounding);
EnumNames enum_names(OutsideGrid);

// Resamples each axis whose size or scale is not 1:1. Only nearest takes types other than floats.
struct Resize {
  static constexpr std::string_view kName = "resize";
  Shape sizes;    // The result's shape.
  Floats scales;  // For the coordinate formula, one per axis; if empty, result size / input size.
  Interpolation mode = Interpolation::kNearest;
  Coordinates coordinates = Coordinates::kHalfPixel;
  NearestRounding rounding = NearestRounding::kHalfDown;
  float cubic_a = -0.75f;
  bool exclude_outside = false;  // Drops taps outside the input, rather than repeating its edge.
  bool antialias = false;
  static void fields(auto& op, auto&& visit) {
    visit("sizes", op.sizes), visit("scales", op.scales), visit("mode", op.mode);
    visit("coordinates", op.coordinates), visit("rounding", op.rounding);
    visit("cubic_a", op.cubic_a), visit("exclude_outside", op.exclude_outside);
    visit("antialias", op.antialias);
  }
  TensorType infer(const TensorType& x) const;
};

// Samples x [N, C, spatial...] at grid [N, result spatial..., spatial rank], whose coordinates run
// from -1 to 1 and list the last axis first.
struct GridSample {
  static constexpr std::string_view kName = "grid_sample";
  Interpolation mode = Interpolation::kLinear;
  OutsideGrid outside = OutsideGrid::kZeros;
  bool align_corners = false;
  static void fields(auto& op, auto&& visit) {
    visit("mode", op.mode), visit("outside", op.outside), visit("align_corners", op.align_corners);
  }
  TensorType infer(const TensorType& x, const TensorType& grid) const;
};

}  // namespace pippin
