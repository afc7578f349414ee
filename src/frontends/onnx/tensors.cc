#include "frontends/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/require.h"
#include "io/model_links.h"
#include "io/stand_ins.h"

namespace pippin::onnx {
namespace {

namespace fs = std::filesystem;

struct TypeRow {
  std::string_view name;
  std::optional<DType> dtype;
  int packed_bits = 0;
};

// Indexed by the file format's number.
constexpr TypeRow kTypes[] = {
    {"undefined"},
    {"float", DType::kF32},
    {"uint8", DType::kU8},
    {"int8", DType::kI8},
    {"uint16", DType::kU16},
    {"int16", DType::kI16},
    {"int32", DType::kI32},
    {"int64", DType::kI64},
    {"string"},
    {"bool", DType::kBool},
    {"float16", DType::kF16},
    {"double", DType::kF64},
    {"uint32", DType::kU32},
    {"uint64", DType::kU64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::kBF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4", DType::kU8, 4},
    {"int4", DType::kI8, 4},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", DType::kU8, 2},
    {"int2", DType::kI8, 2},
};

// A sparse tensor's size is not backed by bytes in the file, so it needs a limit of its own.
constexpr int64_t kMaxSparseElements = int64_t{1} << 28;

// The elements of a float or double list: one piece of the file if they were packed.
class FixedWidthData {
 public:
  void append(std::string_view piece) {
    if (first_.empty()) {
      first_ = piece;
      return;
    }
    if (joined_.empty()) joined_ = first_;
    joined_ += piece;
  }
  bool empty() const { return first_.empty(); }
  Bytes take(const Bytes& file) {
    return joined_.empty() ? file.slice(first_) : Bytes(std::move(joined_));
  }

 private:
  std::string_view first_;
  std::string joined_;
};

// Integer lists hold one stored element each, in their low bytes.
Bytes low_bytes(const Ints& values, int width) {
  std::string bytes(values.size() * width, '\0');
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&bytes[i * width], &values[i], width);
  return Bytes(std::move(bytes));
}

uint64_t parse_size(const KeyValue& entry) {
  const auto [key, text] = entry;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value <= INT64_MAX,
          "its external {} {} is not a number of bytes", key, quote(text));
  return value;
}

}  // namespace

ElementType element_type(int64_t code) {
  require(0 <= code && code < std::ssize(kTypes), "element type {} is unknown", code);
  const TypeRow& row = kTypes[code];
  require(row.dtype.has_value(), "element type {} is not supported", row.name);
  return {*row.dtype, row.packed_bits};
}

DType plain_element_type(int64_t code) {
  const ElementType type = element_type(code);
  require(type.packed_bits == 0, "element type {} is supported only for quantized values",
          kTypes[code].name);
  return type.dtype;
}

TensorReader::TensorReader(Bytes file, std::string model_path)
    : file_(std::move(file)), model_path_(std::move(model_path)) {}

DecodedTensor TensorReader::read(const EncodedTensor& encoded) {
  return with_place(
      [&] { return encoded.name.empty() ? "its tensor" : "tensor " + quote(encoded.name); },
      [&] { return encoded.sparse ? read_sparse(encoded.message) : read_dense(encoded.message); });
}

DecodedTensor TensorReader::read_dense(Encoded message) {
  Ints shape, integers;
  int64_t code = 0;
  bool external = false;
  FixedWidthData data;
  std::vector<KeyValue> entries;
  for (FieldReader f(message, "TensorProto"); f.next();) {
    switch (f.number()) {
      case 1: f.append_integers("dims", shape); break;
      case 2: code = f.integer("data_type"); break;
      case 3: fail("it is stored in segments, which is not supported");
      case 4: data.append(f.fixed_width_bytes("float_data", 4)); break;
      case 5: f.append_integers("int32_data", integers); break;
      case 7: f.append_integers("int64_data", integers); break;
      case 9: data.append(f.text("raw_data")); break;
      case 10: data.append(f.fixed_width_bytes("double_data", 8)); break;
      case 11: f.append_integers("uint64_data", integers); break;
      case 13: entries.push_back(parse_key_value(f.message("external_data"))); break;
      case 14: external = f.integer("data_location") == 1; break;
    }
  }
  const ElementType type = element_type(code);
  require(shape.size() <= kMaxRank, "it has {} axes, and the limit is {}", shape.size(), kMaxRank);
  const int64_t count = element_count(shape);
  const int width = size_of(type.dtype);
  const uint64_t size = type.packed_bits ? ceil_div(count, 8 / type.packed_bits) : count * width;

  const Bytes bytes = external       ? external_bytes(entries, size)
                      : data.empty() ? low_bytes(integers, width)
                                     : data.take(file_);
  require(bytes.size() == size, "{}{} needs {} bytes, but the file has {} for it",
          kTypes[code].name, to_string(shape), size, bytes.size());
  if (type.packed_bits) {
    return {bytes.as_packed_tensor(type.dtype, shape, type.packed_bits), type.packed_bits};
  }
  // Any byte but zero is true, whereas C++ allows only 0 and 1.
  if (type.dtype == DType::kBool) return {bytes.as_tensor(DType::kU8, shape).cast(DType::kBool)};
  return {bytes.as_tensor(type.dtype, shape)};
}

DecodedTensor TensorReader::read_sparse(Encoded message) {
  DecodedTensor values;
  Tensor indices;
  Ints shape;
  for (FieldReader f(message, "SparseTensorProto"); f.next();) {
    if (f.number() == 1) values = read_dense(f.message("values"));
    if (f.number() == 2) indices = read_dense(f.message("indices")).tensor;
    if (f.number() == 3) f.append_integers("dims", shape);
  }
  require(values.tensor.defined() && indices.defined() && indices.dtype() == DType::kI64,
          "a sparse tensor needs values and int64 indices");
  const int64_t size = element_count(shape);
  require(size <= kMaxSparseElements && shape.size() <= kMaxRank,
          "its shape {} is too large for a sparse tensor", to_string(shape));
  const Ints extents = indices.rank() == 2 ? shape : Ints{size};
  const int64_t count = values.tensor.size();
  require(indices.size() == count * std::ssize(extents), "its {} values do not match indices {}",
          count, indices);

  const DType dtype = values.tensor.dtype();
  const Tensor dense = Tensor::full(dtype, shape, 0);
  const Ints coordinates = indices.to_ints();
  auto coordinate = coordinates.begin();
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      require(0 <= *coordinate && *coordinate < extent, "index {} is outside its shape {}",
              *coordinate, to_string(shape));
      position = position * extent + *coordinate++;
    }
    values.tensor.read(i, 1, dtype, dense.mutable_bytes() + position * size_of(dtype));
  }
  return {dense, values.packed_bits};
}

Bytes TensorReader::external_bytes(const std::vector<KeyValue>& entries, uint64_t size) {
  std::string_view location;
  uint64_t offset = 0;
  for (const KeyValue& entry : entries) {
    if (entry.first == "location") location = entry.second;
    if (entry.first == "offset") offset = parse_size(entry);
    if (entry.first == "length") {
      const uint64_t length = parse_size(entry);
      require(length == size || length == 0,
              "its shape needs {} bytes, but its external length is {}", size, length);
    }
  }
  const Bytes& data = external_file(location, offset + size);
  require(offset + size <= data.size(),
          "it needs {} bytes at offset {} of external data file {}, which has only {}\n"
          "  help: download the data file again",
          size, offset, quote(location), data.size());
  return data.slice(offset, size);
}

const Bytes& TensorReader::external_file(std::string_view location, uint64_t needed) {
  if (const auto known = external_files_.find(location); known != external_files_.end()) {
    return known->second;
  }
  require(!location.empty() && location.find('\0') == std::string_view::npos,
          "its data is external, but it names no valid file");
  require(!model_path_.empty(),
          "its data is in the external file {}, but the model was given as bytes or zipped\n"
          "  help: load the model by its own path, with that file beside it",
          quote(location));
  const fs::path relative = fs::path(location).lexically_normal();
  require(relative.is_relative() && *relative.begin() != "..",
          "its external data path {} is absolute or leaves the model's folder, so it was not read\n"
          "  help: save the model again with its data beside it",
          quote(location));

  std::error_code ignored;
  fs::path path = fs::absolute(model_path_, ignored).parent_path() / relative;
  for (const fs::path& folder : folders_of(model_path_)) {
    if (!fs::exists(path, ignored) && fs::exists(folder / relative, ignored)) {
      path = folder / relative;
    }
  }
  require(fs::exists(path, ignored),
          "its external data file '{}' is missing; it needs {} bytes of it\n"
          "  help: put {} in the same folder as the model",
          printable(path.string()), needed, quote(location));
  require(lies_with_model(path, model_path_),
          "its external data path {} is a link that leaves the model's folder, so it was not read\n"
          "  help: copy the data file beside the model",
          quote(location));
  const Bytes mapped = with_place([&] { return "external data file " + quote(location); },
                                  [&] {
                                    Bytes file = Bytes::map_file(path.string());
                                    refuse_stand_in(file.view());
                                    return file;
                                  });
  return external_files_.emplace(location, mapped).first->second;
}

}  // namespace pippin::onnx
