#include "io/picture.h"

#include "support/expect.h"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#include <stb_image_write.h>

namespace pippin::test {
namespace {

using namespace std::string_literals;

void append(void* file, void* data, int size) {
  static_cast<std::string*>(file)->append(static_cast<char*>(data), size);
}

const std::vector<uint8_t> kLevels = {0, 50, 100, 150, 200, 250};  // Two rows of three.

std::string grey_png() {
  std::string file;
  stbi_write_png_to_func(append, &file, 3, 2, 1, kLevels.data(), 3);
  return file;
}

std::string grey_jpeg() {
  std::string file;
  stbi_write_jpg_to_func(append, &file, 3, 2, 1, kLevels.data(), 100);
  return file;
}

Tensor grey_levels(const std::string& file) {
  return picture_to_tensor(read_picture(Bytes(file)), DType::kF32, {-1, -1});
}

const Tensor& two_pixels() {
  static const Tensor pixels = Tensor::of<uint8_t>({1, 2, 3}, {10, 20, 30, 40, 50, 60});
  return pixels;
}

TEST(Picture, DecodesPngAndJpeg) {
  const Tensor expected = Tensor::of({2, 3}, kLevels).cast(DType::kF32);
  EXPECT_TRUE(identical(grey_levels(grey_png()), expected));
  EXPECT_TRUE(agree(grey_levels(grey_jpeg()), expected, 0.02));
}

TEST(Picture, FollowsTheExifOrientation) {
  const std::vector<std::vector<float>> expected = {
      {0, 50, 100, 150, 200, 250}, {100, 50, 0, 250, 200, 150}, {250, 200, 150, 100, 50, 0},
      {150, 200, 250, 0, 50, 100}, {0, 150, 50, 200, 100, 250}, {150, 0, 200, 50, 250, 100},
      {250, 100, 200, 50, 150, 0}, {100, 250, 50, 200, 0, 150}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const Tensor upright =
        Tensor::of(orientation < 5 ? Ints{2, 3} : Ints{3, 2}, expected[orientation - 1]);
    const std::string big = "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + orientation + "\0\0"s;
    const std::string little = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + "\0\0\0"s;
    const std::string jpeg = grey_jpeg().insert(2, "\xFF\xE1\0\x1E"s + "Exif\0\0"s + big);
    const std::string png = grey_png().insert(33, "\0\0\0\x16"s + "eXIf" + little + "0000");
    EXPECT_TRUE(agree(grey_levels(jpeg), upright, 0.02)) << int{orientation};
    EXPECT_TRUE(identical(grey_levels(png), upright)) << int{orientation};
  }
}

TEST(Picture, RefusesBrokenAndHugeFiles) {
  const std::string jpeg = grey_jpeg();
  EXPECT_TRUE(refuses([&] { grey_levels(jpeg.substr(0, jpeg.size() - 8)); }, "cut short"));
  EXPECT_TRUE(refuses([] { grey_levels(grey_png().substr(0, 45)); }, "cannot decode"));
  EXPECT_TRUE(refuses([] { grey_levels("GIF89a"); }, "neither a PNG nor a JPEG"));
  const std::string huge = grey_png().replace(16, 8, "\0\0\x4E\x20\0\0\x4E\x20"s);
  EXPECT_TRUE(refuses([&] { grey_levels(huge); }, "20000x20000, and the limit is 128"));
}

TEST(Picture, DecodesAPngThatBeginsWithEmptyData) {
  const size_t first_data = grey_png().find("IDAT") - 4;
  const std::string file = grey_png().insert(first_data, "\0\0\0\0IDAT\x35\xAF\x06\x1E"s);
  EXPECT_TRUE(identical(grey_levels(file), grey_levels(grey_png())));
}

TEST(Picture, RefusesAnOverfullHuffmanTableWhereverItLies) {
  const std::string table = "\xFF\xC4\x10\x03\0"s + std::string(16 + 16 * 255, '\xFF');
  for (const size_t place : {size_t{2}, grey_jpeg().size() - 2}) {
    EXPECT_TRUE(refuses([&] { grey_levels(grey_jpeg().insert(place, table)); },
                        "Huffman table at byte " + std::to_string(place + 4)));
  }
}

TEST(PictureToTensor, LaysOutChannelsFirstOrLast) {
  EXPECT_TRUE(identical(picture_to_tensor(two_pixels(), DType::kU8, {-1, 3, -1, -1}),
                        Tensor::of<uint8_t>({1, 3, 1, 2}, {10, 40, 20, 50, 30, 60})));
  EXPECT_TRUE(identical(picture_to_tensor(two_pixels(), DType::kU8, {1, -1, -1, 3}),
                        two_pixels().reshaped({1, 1, 2, 3})));
  EXPECT_TRUE(identical(picture_to_tensor(two_pixels(), DType::kU8, {1, 1, 2}),
                        Tensor::of<uint8_t>({1, 1, 2}, {18, 48})));
}

TEST(PictureToTensor, NormalisesInTheModelsChannelOrder) {
  const PictureOptions options{.mean = {30, 0, 10}, .std = {10}, .bgr = true};
  EXPECT_TRUE(identical(picture_to_tensor(two_pixels(), DType::kF32, {3, 1, 2}, options),
                        Tensor::of<float>({3, 1, 2}, {0, 3, 2, 5, 0, 3})));
}

TEST(PictureToTensor, InterpolatesUpAndAveragesDown) {
  const Tensor ramp = Tensor::of<uint8_t>({1, 2, 3}, {0, 0, 0, 100, 100, 100});
  EXPECT_TRUE(agree(picture_to_tensor(ramp, DType::kF32, {1, 4}),
                    Tensor::of<float>({1, 4}, {0, 25, 75, 100})));
  // Sampling without a wide enough filter would miss the bright row.
  std::vector<uint8_t> column(8 * 3, 0);
  column[0] = column[1] = column[2] = 140;
  EXPECT_TRUE(agree(picture_to_tensor(Tensor::of({8, 1, 3}, column), DType::kF32, {2, 1}),
                    Tensor::of<float>({2, 1}, {25, 0})));
}

TEST(PictureToTensor, RefusesWhatCannotWork) {
  const auto refused = [](DType dtype, const Ints& shape, const PictureOptions& options,
                          std::string_view message) {
    return refuses([&] { picture_to_tensor(two_pixels(), dtype, shape, options); }, message);
  };
  EXPECT_TRUE(refused(DType::kF32, {1, 4, 8, 8}, {}, "cannot fill the shape [1,4,8,8]"));
  EXPECT_TRUE(refused(DType::kF32, {2, 3, 8, 8}, {}, "batch of one"));
  EXPECT_TRUE(refused(DType::kF32, {1 << 20, 1 << 20}, {}, "over the limit"));
  EXPECT_TRUE(refused(DType::kF32, {8, 8}, {.mean = {1, 2, 3}}, "the input has 1 channel"));
  EXPECT_TRUE(refused(DType::kF32, {8, 8}, {.std = {0}}, "must not be zero"));
  EXPECT_TRUE(refused(DType::kU8, {3, 1, 2}, {.mean = {20}}, "from -10 to 40, which u8 cannot"));
}

}  // namespace
}  // namespace pippin::test
