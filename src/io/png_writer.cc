#include <new>

#include "base/require.h"
#include "io/picture.h"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace pippin {

std::string encode_png(const Tensor& pixels) {
  const Ints& shape = pixels.shape();
  require(shape[0] * shape[1] <= kMaxPicturePixels, "the limit for a picture is {} megapixels",
          kMaxPicturePixels / 1'000'000);
  const auto append = [](void* file, void* data, int size) {
    static_cast<std::string*>(file)->append(static_cast<const char*>(data), size);
  };
  const int height = static_cast<int>(shape[0]);
  const int width = static_cast<int>(shape[1]);
  const int channels = static_cast<int>(shape[2]);
  std::string file;
  if (!stbi_write_png_to_func(append, &file, width, height, channels, pixels.bytes(), 0)) {
    throw std::bad_alloc();
  }
  return file;
}

}  // namespace pippin
