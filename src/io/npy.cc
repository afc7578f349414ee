#include "io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/require.h"
#include "io/zip.h"

namespace pippin {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";
constexpr int kHeaderAlignment = 64;

// NumPy's code for each DType, in that enumeration's order. It has none for bf16.
constexpr std::array<std::string_view, 13> kTypeCodes = {"f4", "f2", "",   "f8", "b1", "i1", "u1",
                                                         "i2", "u2", "i4", "u4", "i8", "u8"};

struct Header {
  DType dtype = DType::kF32;
  bool big_endian = false;
  bool fortran_order = false;
  Ints shape;
};

// Reads the Python dictionary {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    bool has_type = false, has_order = false, has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = text();
      expect(":");
      if (key == "descr") {
        parse_type();
        has_type = true;
      } else if (key == "fortran_order") {
        header_.fortran_order = accept("True");
        if (!header_.fortran_order) expect("False");
        has_order = true;
      } else {
        require(key == "shape", "the .npy header has the unknown key {}", quote(key));
        parse_shape();
        has_shape = true;
      }
      accept(",");
    }
    require(has_type && has_order && has_shape,
            "the .npy header lacks one of 'descr', 'fortran_order' and 'shape'");
    return header_;
  }

 private:
  void parse_type() {
    require(!accept("["),
            "this is a structured array, which is not a tensor\n"
            "  help: save the field that you mean, as in numpy.save(path, array['field'])");
    const std::string_view description = text();
    header_.big_endian = description.starts_with('>');
    const std::string_view code =
        description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
    require(!code.starts_with('O'),
            "this is an array of pickled Python objects, which Pippin never loads\n"
            "  help: save a numeric array; for a dict of arrays use numpy.savez(path, **arrays)");
    const auto* found = std::find(kTypeCodes.begin(), kTypeCodes.end(), code);
    require(!code.empty() && found != kTypeCodes.end(),
            "arrays of NumPy type {} are not supported\n"
            "  help: convert it to floats, integers or bools, as in array.astype('float32')",
            quote(description));
    header_.dtype = static_cast<DType>(found - kTypeCodes.begin());
  }

  void parse_shape() {
    header_.shape.clear();
    expect("(");
    while (!accept(")")) {
      int64_t size = 0;
      const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (status != std::errc() || size < 0) reject("a size");
      rest_.remove_prefix(end - rest_.data());
      header_.shape.push_back(size);
      require(header_.shape.size() <= kMaxRank, "the array has more than {} axes", kMaxRank);
      accept("L");  // Python 2 wrote long integers so.
      accept(",");
    }
  }

  std::string_view text() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) reject("a string");
    const std::string_view result = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return result;
  }

  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject(quote(token));
  }

  [[noreturn]] void reject(std::string_view expected) const {
    fail("the .npy header is damaged: expected {} at {}", expected, quote(rest_.substr(0, 20)));
  }

  std::string_view rest_;
  Header header_;
};

Tensor byte_swapped(const Tensor& tensor) {
  const Tensor result = tensor.clone();
  const int width = size_of(tensor.dtype());
  std::byte* const end = result.mutable_bytes() + result.byte_size();
  for (std::byte* element = result.mutable_bytes(); element != end; element += width) {
    std::reverse(element, element + width);
  }
  return result;
}

Tensor decode_elements(const Header& header, const Bytes& data) {
  const int64_t count = element_count(header.shape);
  const int width = size_of(header.dtype);
  require(count <= data.size() / width,
          "the array {}{} has {} elements, but the file ends after {}\n"
          "  help: it was cut short; save or copy it again",
          header.dtype, header.shape, count, data.size() / width);

  Ints shape = header.shape;
  if (header.fortran_order) std::reverse(shape.begin(), shape.end());
  // NumPy takes any byte but zero as true, while C++ allows only one.
  const DType stored = header.dtype == DType::kBool ? DType::kU8 : header.dtype;
  Tensor tensor = data.slice(0, count * width).as_tensor(stored, shape).cast(header.dtype);
  if (header.big_endian) tensor = byte_swapped(tensor);
  if (!header.fortran_order) return tensor;
  Ints reversal = axis_range(0, tensor.rank());
  std::reverse(reversal.begin(), reversal.end());
  return transposed(tensor, reversal);
}

// Version 1, whose 16-bit length is ample for kMaxRank axes.
std::string encode_header(const Tensor& tensor) {
  constexpr int kPrefixBytes = 10;
  std::string text = format_text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 kTypeCodes[static_cast<int>(tensor.dtype())], join(tensor.shape()),
                                 tensor.rank() == 1 ? "," : "");
  const int64_t size =
      round_up(kPrefixBytes + std::ssize(text) + 1, kHeaderAlignment) - kPrefixBytes;
  text.resize(size - 1, ' ');
  const std::string version_and_size = {1, 0, static_cast<char>(size),
                                        static_cast<char>(size >> 8)};
  return std::string(kMagic) + version_and_size + text + '\n';
}

Tensor in_numpy_type(const Tensor& tensor) {
  return tensor.dtype() == DType::kBF16 ? tensor.cast(DType::kF32) : tensor;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor read_npy(const Bytes& bytes) {
  require(is_npy(bytes.view()), "this is not a NumPy array\n  help: write it with numpy.save");
  const int version = bytes.load<uint8_t>(6);
  require(1 <= version && version <= 3, ".npy version {} is not supported; 1 to 3 are", version);
  const uint64_t start = version == 1 ? 10 : 12;
  const uint64_t size = version == 1 ? bytes.load<uint16_t>(8) : bytes.load<uint32_t>(8);
  const Header header = HeaderParser(bytes.slice(start, size).view()).parse();
  return decode_elements(header, bytes.slice(bytes.view().substr(start + size)));
}

NamedTensors read_npz(const Bytes& bytes) {
  const ZipArchive archive(bytes);
  NamedTensors tensors;
  for (const std::string& entry : archive.names()) {
    if (entry.starts_with("__MACOSX/") || entry == ".DS_Store") continue;  // Finder adds these.
    const Bytes contents = archive.read(entry);
    const std::string name =
        entry.substr(0, entry.size() - (entry.ends_with(kExtension) ? kExtension.size() : 0));
    with_place([&] { return "array " + quote(name); },
               [&] { tensors.push_back({name, read_npy(contents)}); });
  }
  return tensors;
}

void write_npy(const std::string& path, const Tensor& given) {
  const Tensor tensor = in_numpy_type(given);
  StagedOutput output(path);
  FileWriter file(output.path());
  file.write(encode_header(tensor));
  file.write(tensor, tensor.dtype());
  file.close();
  output.commit();
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  ZipWriter archive(path);
  for (const auto& [name, given] : tensors) {
    const Tensor tensor = in_numpy_type(given);
    const std::string_view elements(reinterpret_cast<const char*>(tensor.bytes()),
                                    tensor.byte_size());
    archive.add(name + std::string(kExtension), {encode_header(tensor), elements});
  }
  archive.commit();
}

}  // namespace pippin
