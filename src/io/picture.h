// PNG and JPEG files as model inputs. Errors do not give the path: the caller adds it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/tensor.h"

namespace pippin {

inline constexpr int64_t kMaxPicturePixels = 128'000'000;

bool is_picture(std::string_view bytes);

// The pixels as [height,width,3] in RGB order, turned upright as the EXIF orientation says. They
// are u16 for a 16-bit PNG, and otherwise u8. A picture with transparency is laid over white, or
// over black if it is nearly all white itself.
Tensor read_picture(const Bytes& bytes);

// Which axes of a model's input hold a picture. -1 stands for no such axis.
struct PictureAxes {
  int channels = -1;
  int height = 0;
  int width = 1;
  int batch = -1;
};

// Recognises NCHW, NHWC, CHW, HWC, NHW and HW with one or three channels and a batch of one,
// preferring channels first. A negative size stands for an open one, and an open first axis that is
// not a height is the batch.
std::optional<PictureAxes> picture_axes(const Ints& shape);

struct PictureOptions {
  // Each element is (pixel - mean) / std, with pixels from 0 to 255. Either list has one value, or
  // one for each channel in the model's order.
  std::vector<float> mean = {0};
  std::vector<float> std = {1};
  bool bgr = false;

  bool operator==(const PictureOptions&) const = default;
};

// Stretches `read_picture`'s result to fit `shape`, with an antialiased bilinear filter. An open
// (negative) height or width takes the picture's own, an open batch is 1 and open channels are 3.
// 16-bit pixels keep their values for integers wider than 8 bits, and are otherwise scaled to run
// from 0 to 255. Throws if `shape` cannot hold a picture, or if the values do not fit `dtype`.
Tensor picture_to_tensor(const Tensor& pixels, DType dtype, Ints shape,
                         const PictureOptions& options = {});

// A PNG file of u8[height,width,channels], with one channel or three.
std::string encode_png(const Tensor& pixels);

}  // namespace pippin
