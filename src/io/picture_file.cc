// Decoding PNG and JPEG files.
#include <algorithm>
#include <climits>
#include <cstring>
#include <limits>
#include <memory>
#include <new>

#include "base/require.h"
#include "io/picture.h"

namespace {

// Zeroed, since the decoder reads tables and rows that a damaged file never fills.
void* allocate_zeroed(size_t size) { return new (std::nothrow) char[size](); }

void release(void* memory) { delete[] static_cast<char*>(memory); }

void* reallocate(void* old, size_t old_size, size_t size) {
  void* memory = allocate_zeroed(size);
  if (!memory || !old) return memory;
  std::memcpy(memory, old, std::min(old_size, size));
  release(old);
  return memory;
}

}  // namespace

#define STBI_MALLOC allocate_zeroed
#define STBI_REALLOC_SIZED reallocate
#define STBI_FREE release
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#include <stb_image.h>

namespace pippin {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1A\n";
constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF";
constexpr std::string_view kExifMagic = "Exif\0\0"sv;

std::string_view from(std::string_view bytes, uint64_t offset) {
  return bytes.substr(std::min<uint64_t>(offset, bytes.size()));
}

// Past the end this gives 0, since damaged metadata is no reason to refuse a picture.
uint64_t number_at(std::string_view bytes, uint64_t offset, int width, bool big_endian = true) {
  const std::string_view digits = from(bytes, offset);
  if (digits.size() < width) return 0;
  uint64_t value = 0;
  for (int i = 0; i < width; ++i) {
    value = value << 8 | static_cast<uint8_t>(digits[big_endian ? i : width - 1 - i]);
  }
  return value;
}

std::string_view png_exif(std::string_view file) {
  for (file = from(file, kPngMagic.size()); !file.empty();) {
    const uint64_t size = number_at(file, 0, 4);
    if (from(file, 4).starts_with("eXIf")) return from(file, 8).substr(0, size);
    file = from(file, size + 12);  // With the length, the type and the checksum.
  }
  return {};
}

// Such chunks are allowed, but the decoder would copy one that comes first to a null pointer.
std::string without_empty_png_data(std::string_view file) {
  std::string kept(kPngMagic);
  for (file = from(file, kPngMagic.size()); !file.empty();) {
    const std::string_view chunk = file.substr(0, number_at(file, 0, 4) + 12);
    if (!chunk.starts_with("\0\0\0\0IDAT"sv)) kept += chunk;
    file.remove_prefix(chunk.size());
  }
  return kept;
}

struct JpegParts {
  std::string_view exif;
  std::string_view scans;  // From the first scan to the end of the file.
};

JpegParts split_jpeg(std::string_view file) {
  constexpr uint64_t kFill = 0xFFFF, kStartOfScan = 0xFFDA, kApplication1 = 0xFFE1;
  JpegParts parts;
  for (file = from(file, 2); file.starts_with('\xFF');) {
    const uint64_t marker = number_at(file, 0, 2);
    if (marker == kStartOfScan) break;
    if (marker == kApplication1 && from(file, 4).starts_with(kExifMagic)) {
      parts.exif = from(file, 4 + kExifMagic.size());
    }
    file = from(file, marker == kFill ? 1 : 2 + number_at(file, 2, 2));
  }
  parts.scans = file;
  return parts;
}

// EXIF data is a TIFF file, whose first directory has the orientation: 1 to 8.
int exif_orientation(std::string_view tiff) {
  constexpr uint64_t kOrientationTag = 0x112, kFieldBytes = 12;
  const auto number = [&](uint64_t offset, int width) {
    return number_at(tiff, offset, width, tiff.starts_with("MM"));
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t field = directory + 2 + i * kFieldBytes;
    if (number(field, 2) == kOrientationTag) return static_cast<int>(number(field + 8, 2));
  }
  return 1;
}

Tensor upright(const Tensor& pixels, int orientation) {
  if (orientation < 2 || orientation > 8) return pixels;
  Ints shape = pixels.shape();
  Ints strides = dense_strides(shape);
  int64_t offset = 0;
  const auto flip = [&](int axis) {
    offset += (shape[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  };
  if (contains({3, 4, 6, 7}, orientation)) flip(0);
  if (contains({2, 3, 7, 8}, orientation)) flip(1);
  if (orientation >= 5) {
    std::swap(shape[0], shape[1]);
    std::swap(strides[0], strides[1]);
  }
  return strided_copy(pixels, shape, strides, offset);
}

[[noreturn]] void reject_undecodable(std::string_view reason) {
  fail("cannot decode this picture: {}\n  help: copy it again, or save it as an ordinary PNG",
       printable(reason));
}

// Before release 2.28 the decoder writes past a Huffman table that lists too many codes. Tables may
// follow any scan, so this visits every segment.
void check_huffman_tables(std::string_view file) {
  constexpr uint64_t kTables = 0xC4, kFirstRestart = 0xD0, kEndOfImage = 0xD9, kHeadBytes = 17;
  for (uint64_t at = file.find('\xFF'); at < file.size(); at = file.find('\xFF', at)) {
    const uint64_t marker = number_at(file, ++at, 1);
    if (marker == kEndOfImage) return;
    if (marker == 0 || marker == 0xFF || (kFirstRestart <= marker && marker < kEndOfImage))
      continue;
    const uint64_t end = at + 1 + number_at(file, at + 1, 2);
    for (uint64_t table = at + 3; marker == kTables && table < end;) {
      uint64_t codes = 0;
      for (uint64_t i = 1; i < kHeadBytes; ++i) codes += number_at(file, table + i, 1);
      if (codes > 256 || table + kHeadBytes + codes > end) {
        reject_undecodable(format_text("its Huffman table at byte {} is damaged", table));
      }
      table += kHeadBytes + codes;
    }
    at = end;
  }
}

// The colours under transparent pixels are arbitrary, so a drawing may be all in its alpha.
template <class T>
Tensor without_alpha(const Tensor& picture) {
  constexpr uint64_t kFull = std::numeric_limits<T>::max();
  const std::span<const T> rgba = picture.data<T>();
  double brightness = 0, coverage = 0;
  for (size_t i = 0; i < rgba.size(); i += 4) {
    brightness += (rgba[i] + rgba[i + 1] + rgba[i + 2]) / 3.0 * rgba[i + 3];
    coverage += rgba[i + 3];
  }
  const uint64_t ground = brightness > 0.9 * kFull * coverage ? 0 : kFull;
  const Tensor result = Tensor::empty(picture.dtype(), {picture.shape()[0], picture.shape()[1], 3});
  T* rgb = result.mutable_data<T>().data();
  for (size_t i = 0; i < rgba.size(); i += 4) {
    const uint64_t alpha = rgba[i + 3];
    for (size_t c = 0; c < 3; ++c) {
      *rgb++ = static_cast<T>((rgba[i + c] * alpha + ground * (kFull - alpha) + kFull / 2) / kFull);
    }
  }
  return result;
}

Tensor decode(std::string_view file, int channels) {
  require(file.size() <= INT_MAX, "a picture file may be at most {}", byte_size(INT_MAX));
  const auto* data = reinterpret_cast<const stbi_uc*>(file.data());
  const int size = static_cast<int>(file.size());
  int width = 0, height = 0;
  if (!stbi_info_from_memory(data, size, &width, &height, nullptr)) {
    reject_undecodable("its header is damaged, or gives a size or a coding that is not supported");
  }
  require(int64_t{width} * height <= kMaxPicturePixels,
          "this picture is {}x{}, and the limit is {} megapixels\n  help: scale it down", width,
          height, kMaxPicturePixels / 1'000'000);
  const bool is_deep = stbi_is_16_bit_from_memory(data, size) != 0;
  void* decoded = nullptr;
  if (is_deep) {
    decoded = stbi_load_16_from_memory(data, size, &width, &height, nullptr, channels);
  } else {
    decoded = stbi_load_from_memory(data, size, &width, &height, nullptr, channels);
  }
  const std::shared_ptr<void> pixels(decoded, stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    reject_undecodable(reason && *reason ? reason : "it is damaged");
  }
  return Tensor::view(is_deep ? DType::kU16 : DType::kU8, {height, width, channels}, decoded,
                      pixels);
}

}  // namespace

bool is_picture(std::string_view bytes) {
  return bytes.starts_with(kPngMagic) || bytes.starts_with(kJpegMagic);
}

Tensor read_picture(const Bytes& bytes) {
  const std::string_view file = bytes.view();
  require(is_picture(file), "this is neither a PNG nor a JPEG file\n  help: convert it to one");
  if (file.starts_with(kPngMagic)) {
    const Tensor rgba = decode(without_empty_png_data(file), 4);
    const Tensor rgb =
        rgba.dtype() == DType::kU8 ? without_alpha<uint8_t>(rgba) : without_alpha<uint16_t>(rgba);
    return upright(rgb, exif_orientation(png_exif(file)));
  }

  const JpegParts parts = split_jpeg(file);
  // The decoder would make up the missing rows.
  if (parts.scans.find("\xFF\xD9") == std::string_view::npos) {
    reject_undecodable(format_text("it is cut short at byte {}", file.size()));
  }
  check_huffman_tables(file);
  return upright(decode(file, 3), exif_orientation(parts.exif));
}

}  // namespace pippin
