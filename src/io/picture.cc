// Fitting pixels to a model's input.
#include "io/picture.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/require.h"

namespace pippin {
namespace {

constexpr int kColours = 3;

// The source positions that make one resized position.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

// A triangle as wide as the larger of the two pixel sizes, as in Pillow and torchvision.
Taps triangle_taps(int64_t position, int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / to;
  const double radius = std::max(scale, 1.0);
  const double centre = (position + 0.5) * scale;
  Taps taps{.first = std::max<int64_t>(std::llround(centre - radius), 0)};
  const int64_t end = std::min<int64_t>(std::llround(centre + radius), from);
  float total = 0;
  for (int64_t i = taps.first; i < end; ++i) {
    total += taps.weights.emplace_back(1 - std::abs(i + 0.5 - centre) / radius);
  }
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

// Resizes one of the first two axes of a [height,width,3] tensor, giving f32.
template <class T>
Tensor resize_axis(const Tensor& source, int axis, int64_t size) {
  Ints shape = source.shape();
  const int64_t from = std::exchange(shape[axis], size);
  const int64_t outer = axis == 0 ? 1 : shape[0];
  const int64_t inner = dense_strides(shape)[axis];
  const Tensor result = Tensor::full(DType::kF32, shape, 0);
  const T* const input = source.data<T>().data();
  float* const output = result.mutable_data<float>().data();
  for (int64_t position = 0; position < size; ++position) {
    const Taps taps = triangle_taps(position, from, size);
    for (int64_t row = 0; row < outer; ++row) {
      const T* in = input + (row * from + taps.first) * inner;
      float* const out = output + (row * size + position) * inner;
      for (const float weight : taps.weights) {
        for (int64_t i = 0; i < inner; ++i) out[i] += weight * *in++;
      }
    }
  }
  return result;
}

template <class T>
Tensor resized(const Tensor& pixels, int64_t height, int64_t width) {
  // Take first the axis that leaves less in between.
  if (height * pixels.shape()[1] <= width * pixels.shape()[0]) {
    return resize_axis<float>(resize_axis<T>(pixels, 0, height), 1, width);
  }
  return resize_axis<float>(resize_axis<T>(pixels, 1, width), 0, height);
}

// ITU-R BT.601, written so that a grey pixel keeps its exact value.
float luma(const float* rgb) {
  return rgb[1] + 0.299f * (rgb[0] - rgb[1]) + 0.114f * (rgb[2] - rgb[1]);
}

std::vector<float> per_channel(std::vector<float> values, int64_t channels, std::string_view name) {
  require(values.size() == 1 || values.size() == channels,
          "the {} has {}, but the input has {}\n  help: give one value, or one for each channel",
          name, count_of(std::ssize(values), "value"), count_of(channels, "channel"));
  for (const float value : values) require(std::isfinite(value), "the {} is {}", name, value);
  values.resize(channels, float{values[0]});
  return values;
}

}  // namespace

std::optional<PictureAxes> picture_axes(const Ints& shape) {
  const int rank = static_cast<int>(shape.size());
  if (rank < 2 || rank > 4 || contains(shape, 0) || (rank == 4 && shape[0] > 1)) return {};
  if (rank == 2) return PictureAxes{};
  const int first = rank - 3, last = rank - 1;
  const int batch = rank == 4 ? 0 : -1;
  const PictureAxes planar{.channels = first, .height = first + 1, .width = last, .batch = batch};
  const PictureAxes interleaved{
      .channels = last, .height = first, .width = first + 1, .batch = batch};
  if (shape[first] == 1 || shape[first] == kColours) return planar;
  if (shape[last] == 1 || shape[last] == kColours) return interleaved;
  if (shape[first] < 0)
    return rank == 4 ? planar : PictureAxes{.height = 1, .width = 2, .batch = 0};
  if (shape[last] < 0) return interleaved;
  return {};
}

Tensor picture_to_tensor(const Tensor& pixels, DType dtype, Ints shape,
                         const PictureOptions& options) {
  const std::optional<PictureAxes> axes = picture_axes(shape);
  require(axes.has_value(),
          "a picture cannot fill the shape {}, which is not NCHW, NHWC, CHW, HWC or HW with one or "
          "three channels and a batch of one\n  help: prepare the array and give it as a .npy file",
          shape);
  const auto settle = [&](int axis, int64_t size) {
    return shape[axis] = shape[axis] < 0 ? size : shape[axis];
  };
  if (axes->batch >= 0) settle(axes->batch, 1);
  const int64_t channels = axes->channels < 0 ? 1 : settle(axes->channels, kColours);
  const int64_t height = settle(axes->height, pixels.shape()[0]);
  const int64_t width = settle(axes->width, pixels.shape()[1]);
  require(height <= kMaxPicturePixels / width, "the shape {} is over the limit of {} megapixels",
          shape, kMaxPicturePixels / 1'000'000);

  const std::vector<float> mean = per_channel(options.mean, channels, "mean");
  const std::vector<float> deviation = per_channel(options.std, channels, "std");
  for (const float value : deviation) require(value != 0, "the std must not be zero");

  const bool is_deep = pixels.dtype() == DType::kU16;
  const Tensor colours =
      is_deep ? resized<uint16_t>(pixels, height, width) : resized<uint8_t>(pixels, height, width);
  const bool keeps_depth = is_integer(dtype) && size_of(dtype) > 1;
  const float step = is_deep && !keeps_depth ? 65535.0f / 255 : 1;
  const float* rgb = colours.data<float>().data();
  const Tensor result = Tensor::empty(DType::kF32, shape);
  const std::span<float> out = result.mutable_data<float>();
  const Ints strides = dense_strides(shape);
  const int64_t channel_stride = axes->channels < 0 ? 0 : strides[axes->channels];
  for (int64_t pixel = 0; pixel < height * width; ++pixel, rgb += kColours) {
    for (int64_t c = 0; c < channels; ++c) {
      const float level = channels == 1 ? luma(rgb) : rgb[options.bgr ? kColours - 1 - c : c];
      const float value = (level / step - mean[c]) / deviation[c];
      out[pixel * strides[axes->width] + c * channel_stride] =
          is_float(dtype) ? value : std::round(value);
    }
  }

  const auto [lowest, highest] = std::minmax_element(out.begin(), out.end());
  require(lowest_value(dtype) <= *lowest && *highest <= highest_value(dtype),
          "the picture gives values from {} to {}, which {} cannot hold\n"
          "  help: choose a mean and a std that bring them into range",
          *lowest, *highest, dtype);
  return result.cast(dtype);
}

}  // namespace pippin
