// Core ML's ways of sampling an image, which ML Programs and NeuralNetworks share.
#pragma once

#include "ir/compose/arithmetic.h"
#include "ir/ops/resample.h"

namespace pippin::coreml {

// Where the samples of a result lie in its source. The order is that of NeuralNetwork's codes.
enum class Sampling : uint8_t {
  kStrictAlignCorners,
  kAlignCorners,  // The same, but a single sample lies in the middle.
  kDefault,       // i * input size / result size.
  kOffsetCorners,
  kUnalignCorners,  // Half-pixel centres.
};

// floor(size * factor), where the factor stands for the simplest fraction that rounds to it.
Dim scaled_size(const Dim& size, float factor);

// These resize the last axes of x to `sizes`.
Value resize_linear(Builder& b, Value x, const Shape& sizes, Sampling sampling);
Value resize_nearest(Builder& b, Value x, const Shape& sizes, bool half_pixel);

// `count` pixel positions from `start` to `start + length`, along a new last axis.
Term sample_positions(Sampling sampling, Term start, Term length, const Dim& count);

// Samples x [N,C,H,W] at pixel positions, which broadcast to [N, result height, result width].
// Reflection is about the edge pixels' centres if `about_centres`, else about the image's edges.
Value sample_at(Builder& b, Value x, Value rows, Value columns, Interpolation mode,
                OutsideGrid outside, bool about_centres = false);

}  // namespace pippin::coreml
