// What an importer of one NeuralNetwork layer sees. Most layers are MIL operations under another
// name, and are imported as such. Every value is f32: indices and truth values too.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frontends/coreml/call.h"
#include "io/protobuf.h"

namespace pippin::coreml {

struct Parameter {
  std::string name;
  std::variant<Value, Values, Ints, int64_t, int, bool, float, const char*> value;
};
using Parameters = std::vector<Parameter>;

struct Layer {
  const protobuf::Message& params;
  Values inputs;
  size_t output_count;
  Builder& b;
  Model& model;

  Term input(size_t index = 0) const;
  Value indices(size_t index) const { return input(index).cast(DType::kI32); }

  // The weights in `field` of `owner`, in any of their encodings. An empty shape takes all that
  // there are as a vector. Quantization may differ along `channel_axis`.
  Value weights(const protobuf::Message& owner, int field, Ints shape, int channel_axis = 0) const;
  Value weights(int field, Ints shape, int channel_axis = 0) const {
    return weights(params, field, std::move(shape), channel_axis);
  }

  // Adds a MIL operation. A parameter that is Value{} is left out.
  Values run_all(const std::string& type, const Parameters& parameters, size_t results) const;
  Value run(const std::string& type, const Parameters& parameters) const;

  // Applies `body` to the first input as [N,C,H,W], its leading axes merged, and restores them.
  Value on_images(const std::function<Value(Value)>& body) const;
};

// The entry that a layer's enumerated `code` selects.
template <class T>
T pick(int64_t code, std::initializer_list<T> entries) {
  require(0 <= code && code < std::ssize(entries), "it has the unknown mode {}", code);
  return entries.begin()[code];
}

struct LayerKind {
  std::string_view name;
  std::function<Values(const Layer&)> import;  // Null if Pippin knows only its name.
};

// By the number of the field that holds a layer's parameters.
class LayerTable : public std::map<int, LayerKind> {
 public:
  void add(int field, std::string_view name, std::function<Value(const Layer&)> import);
};

void add_image_layers(LayerTable& table);
void add_tensor_layers(LayerTable& table);

}  // namespace pippin::coreml
