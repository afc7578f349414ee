#include "io/file_kind.h"

#include <algorithm>

#include "base/require.h"
#include "io/stand_ins.h"

namespace pippin {
namespace {

using namespace std::string_view_literals;
using enum FileKind::Family;

struct Signature {
  size_t offset;
  std::string_view pattern;  // '?' is any byte.
  FileKind kind;
};

constexpr Signature kSignatures[] = {
    // First, since a tar archive starts with a file's name, which may look like anything.
    {257, "ustar\0"sv, {kArchive, "a tar archive"}},
    {257, "ustar  \0"sv, {kArchive, "a tar archive"}},
    {0, "\x1F\x8B", {kArchive, "a gzip archive"}},
    {0, "BZh?1AY&SY", {kArchive, "a bzip2 archive"}},
    {0, "\3757zXZ", {kArchive, "an xz archive"}},
    {0, "\x28\xB5\x2F\xFD", {kArchive, "a Zstandard archive"}},
    {0, "7z\xBC\xAF", {kArchive, "a 7-Zip archive"}},
    {0, "Rar!\x1A", {kArchive, "a RAR archive"}},

    {4, "ftyphei", {kPicture, "a HEIC picture"}},
    {4, "ftypavi", {kPicture, "an AVIF picture"}},
    {4, "ftypmif1", {kPicture, "a HEIF picture (HEIC or AVIF)"}},
    {0, "RIFF????WEBP", {kPicture, "a WebP picture"}},
    {0, "GIF8?a", {kPicture, "a GIF picture"}},
    {0, "II*\0"sv, {kPicture, "a TIFF picture"}},
    {0, "MM\0*"sv, {kPicture, "a TIFF picture"}},
    {0, "II+\0"sv, {kPicture, "a TIFF picture"}},
    {0, "BM????\0\0\0\0"sv, {kPicture, "a BMP picture"}},
    {0, "\xFF\x0A", {kPicture, "a JPEG XL picture"}},
    {4, "JXL \r\n", {kPicture, "a JPEG XL picture"}},
    {4, "jP  \r\n", {kPicture, "a JPEG 2000 picture"}},
    {0, "P5\n", {kPicture, "a PGM picture"}},
    {0, "P6\n", {kPicture, "a PPM picture"}},
    {0, "8BPS", {kPicture, "a Photoshop picture"}},
    {0, "v/1\x01", {kPicture, "an OpenEXR picture"}},
    {0, "<svg", {kPicture, "an SVG picture"}},
    {0, "%PDF-", {kPicture, "a PDF document"}},

    {4, "TFL3", {kModel, "a TensorFlow Lite model"}},
    {4, "ORTM", {kModel, "an ONNX Runtime .ort file"}},
    {0, "GGUF", {kModel, "a GGUF model"}},
    {0, "\x89HDF", {kModel, "an HDF5 (Keras) file"}},
    {0, "7767517", {kModel, "an ncnn model"}},
    {0, "\x80\x02\x8A\x0A\x6C\xFC", {kModel, "a pickle from torch.save"}},
    {0, "\x80\x02", {kModel, "a Python pickle"}},
    {0, "\x80\x03", {kModel, "a Python pickle"}},
    {0, "\x80\x04", {kModel, "a Python pickle"}},
    {0, "\x80\x05", {kModel, "a Python pickle"}},
    {4, "\0\0\0\0{\""sv, {kModel, "a safetensors file"}},
    {0, "{", {kModel, "a JSON file"}},

    {0, "RIFF????WAVE", {kOther, "a WAV sound"}},
    {0, "fLaC", {kOther, "a FLAC sound"}},
    {0, "OggS", {kOther, "an Ogg sound"}},
    {0, "ID3", {kOther, "an MP3 sound"}},
    {4, "ftyp", {kOther, "an MPEG-4 or QuickTime sound or video"}},
    {0, "<?xml", {kOther, "an XML file"}},
};

bool matches(const Signature& signature, std::string_view bytes) {
  return bytes.size() >= signature.offset + signature.pattern.size() &&
         std::equal(signature.pattern.begin(), signature.pattern.end(),
                    bytes.begin() + signature.offset,
                    [](char wanted, char found) { return wanted == '?' || wanted == found; });
}

}  // namespace

std::optional<FileKind> foreign_kind(std::string_view bytes) {
  for (const Signature& signature : kSignatures) {
    if (matches(signature, bytes)) return signature.kind;
  }
  return std::nullopt;
}

void refuse_wrapping(std::string_view bytes) {
  refuse_stand_in(bytes);
  if (const std::optional<FileKind> kind = foreign_kind(bytes); kind && kind->family == kArchive) {
    fail("this is {}\n  help: unpack it, and name the file that it holds", kind->name);
  }
}

}  // namespace pippin
