#include "mil/package.h"

#include <filesystem>

#include "base/blob_format.h"
#include "base/output_file.h"
#include "mil/literal.h"
#include "support/expect.h"

namespace pippin::mil {
namespace {

namespace fs = std::filesystem;
using test::random_tensor;
using test::refuses;

constexpr const char* kModel = "/Data/com.apple.CoreML/model.mlmodel";
constexpr const char* kWeights = "/Data/com.apple.CoreML/weights/weight.bin";

Literal literal_of(const Tensor& tensor) {
  return {{.dtype = tensor.dtype(), .shape = tensor.shape()}, tensor};
}

// A package whose operations are these constants.
Package holding(const std::vector<Literal>& literals, Opset opset = Opset::kCoreML8) {
  Function function{.opset = opset};
  for (const Literal& literal : literals) {
    const std::string name = "c" + std::to_string(function.body.operations.size());
    function.body.operations.push_back(
        {.type = "const", .attributes = {{"val", literal}}, .outputs = {{name, literal.type}}});
  }
  return {.functions = {function}};
}

const Literal& constant(const Package& package, size_t index = 0) {
  return package.functions[0].body.operations.at(index).attributes.at("val");
}

std::string contents(const std::string& path) { return std::string(Bytes::map_file(path).view()); }

class PackageFolder : public ::testing::Test {
 protected:
  Package round_trip(const Package& package) {
    write_package(package, path);
    return read_package(path);
  }
  void write_one_weight() {
    write_package(holding({literal_of(random_tensor(DType::kF32, {40}))}), path);
  }

  test::ScratchFolder folder;
  const std::string path = folder / "a.mlpackage";
};

TEST_F(PackageFolder, KeepsEveryTypeInTheProgramAndInTheWeightFile) {
  std::vector<Literal> literals;
  for (int dtype = 0; dtype <= static_cast<int>(DType::kU64); ++dtype) {
    for (const Ints& shape : {Ints{}, Ints{0}, Ints{3}, Ints{5, 7}}) {
      literals.push_back(literal_of(random_tensor(static_cast<DType>(dtype), shape)));
    }
  }
  literals.push_back(literal_of(Tensor::of<int32_t>({3}, {INT32_MIN, -1, INT32_MAX})));
  const Package read = round_trip(holding(literals));
  for (size_t i = 0; i < literals.size(); ++i) {
    EXPECT_TRUE(identical(value_of(constant(read, i)), literals[i].tensor))
        << to_string(literals[i].type);
  }
}

TEST_F(PackageFolder, PacksNarrowIntegers) {
  const Tensor nibbles = Tensor::of<int8_t>({11}, {-8, 7, -1, 0, 1, 2, 3, -4, 5, -6, 6});
  const Tensor triples = Tensor::of<uint8_t>({3}, {5, 2, 7});
  EXPECT_EQ(pack_bits(triples, 3), "\xD5\x01");

  std::vector<Literal> literals = {literal_of(nibbles), literal_of(triples)};
  literals[0].type.packed_bits = 4;
  literals[1].type.packed_bits = 3;
  const Package read = round_trip(holding(literals));
  EXPECT_EQ(constant(read, 0).type, literals[0].type);
  EXPECT_TRUE(identical(value_of(constant(read, 0)), nibbles));
  EXPECT_TRUE(identical(value_of(constant(read, 1)), triples));
  EXPECT_EQ(Bytes::map_file(path + kWeights).load<BlobRecord>(64).unused_bits, 4);
}

TEST_F(PackageFolder, ConvertsAndTransposesAWeightWhileWritingIt) {
  const Tensor source = random_tensor(DType::kF32, {3, 5});
  const Literal literal{{.dtype = DType::kF16, .shape = {5, 3}}, source, {1, 0}};
  const Tensor expected = transposed(source, {1, 0}).cast(DType::kF16);
  EXPECT_TRUE(identical(value_of(constant(round_trip(holding({literal})))), expected));

  const EncodedPackage encoded = encode(holding({literal, literal}));
  ASSERT_EQ(encoded.blobs.size(), 1);
  EXPECT_EQ(encoded.blobs[0].source.stored_bytes(), source.stored_bytes());
  const Package decoded = decode(Bytes(encoded.specification), encoded.blobs);
  EXPECT_TRUE(identical(value_of(constant(decoded, 1)), expected));
}

TEST_F(PackageFolder, KeepsTheDescription) {
  Package package = holding({});
  package.author = "Ada";
  package.metadata["key"] = "value";
  Function& first = package.functions[0];
  first.name = "second_in_name_order";
  first.input_features = {{.name = "x", .shape = {1, 4}, .size_ranges = {{1, 1}, {2, -1}}},
                          {.name = "image",
                           .shape = {1, 3, 4, 6},
                           .enumerated_shapes = {{1, 3, 4, 6}, {1, 3, 8, 2}},
                           .kind = Feature::Kind::kImage,
                           .colors = Feature::Colors::kBgr}};
  first.output_features = {{.name = "p", .kind = Feature::Kind::kDictionary, .of_strings = true}};
  first.state_features = {{.name = "cache", .dtype = DType::kF16, .shape = {8}}};
  first.predicted_probabilities = "p";
  first.source_inputs = {{"x:0", "x", DType::kI64, {1, kUnknownSize}}};
  package.functions.push_back({.name = "another", .opset = Opset::kCoreML8});

  const Package read = round_trip(package);
  EXPECT_EQ(encode(read).specification, encode(package).specification);
  EXPECT_EQ(read.specification_version, 9);
  EXPECT_EQ(read.author, "Ada");
  EXPECT_EQ(read.metadata, package.metadata);
  const Function& function = read.functions.at(0);
  EXPECT_EQ(function.name, "second_in_name_order");
  EXPECT_EQ(function.input_features[0].size_ranges[1].max, -1);
  EXPECT_EQ(function.input_features[1].enumerated_shapes[1], (Ints{1, 3, 8, 2}));
  EXPECT_EQ(function.source_inputs[0].name, "x:0");
  EXPECT_EQ(function.source_inputs[0].shape, (Ints{1, kUnknownSize}));
}

TEST_F(PackageFolder, HasTheSameBytesEveryTime) {
  const auto bytes = [&] {
    write_one_weight();
    return contents(path + "/Manifest.json") + contents(path + kModel) + contents(path + kWeights);
  };
  EXPECT_EQ(bytes(), bytes());
}

TEST_F(PackageFolder, ReplacesOnlyAPackage) {
  fs::create_directory(path);
  write_file(path + "/thesis.txt", "years of work");
  EXPECT_TRUE(refuses([&] { write_one_weight(); }, "not a Core ML package"));
  EXPECT_EQ(contents(path + "/thesis.txt"), "years of work");
}

TEST_F(PackageFolder, SurvivesAFailedWrite) {
  write_one_weight();
  Package broken = holding({});
  broken.functions[0].input_features = {{.name = "x", .dtype = DType::kBool}};
  EXPECT_TRUE(refuses([&] { write_package(broken, path); }, "feature 'x'"));
  EXPECT_EQ(value_of(constant(read_package(path))).size(), 40);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / ""), {}), 1);
}

TEST_F(PackageFolder, RecordsABrokenWeightAndReadsOn) {
  const auto fault_with = [&](const std::function<void(std::string&)>& damage) {
    write_one_weight();
    std::string weights = contents(path + kWeights);
    damage(weights);
    write_file(path + kWeights, weights);
    return [literal = constant(read_package(path))] { value_of(literal); };
  };
  EXPECT_TRUE(refuses(fault_with([](std::string& w) { w.resize(200); }), "160 bytes are needed"));
  EXPECT_TRUE(
      refuses(fault_with([](std::string& w) { w[64] = 0; }), "no weight starts at offset 64"));
  EXPECT_TRUE(refuses(fault_with([](std::string& w) { w[68] = 1; }), "not the declared fp32[40]"));
  EXPECT_TRUE(refuses(fault_with([](std::string& w) { w[72] = 8; }), "has 8 bytes"));
}

TEST_F(PackageFolder, IsReadFromMemory) {
  write_one_weight();
  Files files;
  for (const std::string name : {"/Manifest.json", kModel, kWeights}) {
    files["lowered/model.mlpackage" + name] = Bytes(contents(path + name));
  }
  EXPECT_TRUE(identical(value_of(constant(read_package(files))), random_tensor(DType::kF32, {40})));
}

TEST(Specification, CutShortAnywhereIsRefused) {
  const std::string whole =
      encode(holding({literal_of(random_tensor(DType::kF32, {3}))})).specification;
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses([&] { decode(Bytes(whole.substr(0, size)), {}); }, "truncated")) << size;
  }
}

TEST(Specification, HasADepthLimit) {
  Package package = holding({});
  Block& body = package.functions[0].body;
  for (int depth = 0; depth < 40; ++depth)
    body = {.operations = {{.type = "cond", .blocks = {body}}}};
  EXPECT_TRUE(
      refuses([&] { decode(Bytes(encode(package).specification), {}); }, "more than 32 deep"));
}

}  // namespace
}  // namespace pippin::mil
