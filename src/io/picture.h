// PNG and JPEG files as model inputs. Errors do not give the path: the caller adds it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/tensor.h"

namespace pippin {

inline constexpr int64_t kMaxPicturePixels = 128'000'000;

bool is_picture(std::string_view bytes);

// The pixels as u8[height,width,3] in RGB order, turned upright as the EXIF orientation says.
// Transparency is dropped.
Tensor read_picture(const Bytes& bytes);

// Which axes of a model's input hold a picture. `channels` is -1 where there is no such axis.
struct PictureAxes {
  int channels = -1;
  int height = 0;
  int width = 1;
};

// Recognises NCHW, NHWC, CHW, HWC and HW with one or three channels and a batch of one, preferring
// channels first. A negative size stands for an open one.
std::optional<PictureAxes> picture_axes(const Ints& shape);

struct PictureOptions {
  // Each element is (pixel - mean) / std, with pixels from 0 to 255. Either list has one value, or
  // one for each channel in the model's order.
  std::vector<float> mean = {0};
  std::vector<float> std = {1};
  bool bgr = false;
};

// Stretches `read_picture`'s result to fit `shape`, with an antialiased bilinear filter. An open
// (negative) height or width takes the picture's own, an open batch is 1 and open channels are 3.
// Throws if `shape` cannot hold a picture, or if the values do not fit `dtype`.
Tensor picture_to_tensor(const Tensor& pixels, DType dtype, Ints shape,
                         const PictureOptions& options = {});

}  // namespace pippin
