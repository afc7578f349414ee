// A Core ML model in memory: an ML Program and its description, close to the file's own structure.
// It can hold a broken program, so that `check` can describe one.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/blob.h"
#include "base/bytes.h"

namespace pippin::mil {

// The values are specification versions.
enum class Opset : uint8_t { kCoreML5 = 6, kCoreML6, kCoreML7, kCoreML8, kCoreML9 };

inline constexpr int64_t kUnknownSize = -1;

struct Type {
  enum class Kind : uint8_t { kTensor, kString, kState, kOther };

  Kind kind = Kind::kTensor;
  DType dtype = DType::kF32;  // A type narrower than a byte is held as i8 or u8,
  int packed_bits = 0;        // and this is then its width.
  Ints shape;

  bool operator==(const Type&) const = default;
};

struct NamedType {
  std::string name;
  Type type;
};

// A constant. The writer decides whether it goes into the program or the weight file.
struct Literal {
  Type type;
  Tensor tensor;                     // It may have a wider type, which is converted on writing,
  Ints permutation;                  // and need this transposition to get the shape of `type`.
  std::vector<std::string> strings;  // For Kind::kString.
};

// Names a value, or holds one.
struct Argument {
  std::string name;
  std::optional<Literal> literal;
};

struct Block;

struct Operation {
  std::string type;
  std::string name;  // Its "name" attribute: the layer, for messages.
  std::map<std::string, std::vector<Argument>> inputs;
  std::map<std::string, Literal> attributes;  // A const has its value under "val".
  std::vector<NamedType> outputs;
  std::vector<Block> blocks;
};

struct Block {
  std::vector<NamedType> inputs;
  std::vector<Operation> operations;
  std::vector<std::string> outputs;
};

// An input or output as the description shows it to an app.
struct Feature {
  struct SizeRange {
    int64_t min = 0;
    int64_t max = 0;  // Negative if unbounded.
  };

  std::string name;
  DType dtype = DType::kF32;
  Ints shape;  // The default, if the input is flexible; empty for an output that is.
  std::vector<Ints> enumerated_shapes;
  std::vector<SizeRange> size_ranges;
};

// How an input or output of the source model crosses Core ML's narrower interface.
struct SourcePort {
  std::string name;     // In the source model.
  std::string feature;  // In the package.
  DType dtype = DType::kF32;
  Ints shape;  // Its rank may differ from the feature's: a scalar crosses as [1].
};

struct Function {
  std::string name = "main";
  Opset opset = Opset::kCoreML7;
  std::vector<NamedType> inputs;
  Block body;

  std::vector<Feature> input_features;
  std::vector<Feature> output_features;
  std::vector<Feature> state_features;

  // In the source's order. Kept in the metadata of packages that Pippin writes; otherwise empty.
  std::vector<SourcePort> source_inputs;
  std::vector<SourcePort> source_outputs;
};

struct Package {
  int specification_version = 0;
  std::vector<Function> functions;  // The first is the default.
  std::map<std::string, std::string> metadata;  // The user-defined entries.
};

}  // namespace pippin::mil
