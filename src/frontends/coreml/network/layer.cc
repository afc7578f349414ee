#include "frontends/coreml/network/layer.h"

#include <cmath>

#include "ir/compose/shapes.h"
#include "ir/ops/index.h"
#include "ir/ops/quantize.h"

namespace pippin::coreml {
namespace {

// A NeuralNetwork packs from the highest bit of each byte down, unlike every other format.
Tensor read_codes(const Bytes& packed, int bits, DType dtype, const Ints& shape) {
  const Tensor as_stored = packed.as_packed_tensor(dtype, shape, bits);
  if (bits == 8) return as_stored;
  const auto byte = [&](size_t i) -> uint32_t {
    return i < packed.size() ? static_cast<uint8_t>(packed.data()[i]) : 0;
  };
  const Tensor codes = Tensor::empty(dtype, shape);
  std::byte* elements = codes.mutable_bytes();
  for (int64_t i = 0; i < codes.size(); ++i) {
    const int64_t first = i * bits / 8, skip = i * bits % 8;
    elements[i] =
        static_cast<std::byte>((byte(first) << 8 | byte(first + 1)) >> (16 - skip - bits));
  }
  return codes.packed(bits);
}

// The zero points with which (code - zero) * scale is code * scale + bias, if fp16 can hold them.
std::optional<Tensor> zero_points(const Tensor& scales, const Tensor& biases) {
  if (biases.size() != scales.size()) return std::nullopt;
  std::vector<float> zeros(scales.size());
  for (int64_t i = 0; i < scales.size(); ++i) {
    const double zero = biases.at(i) == 0 ? 0 : -biases.at(i) / scales.at(i);
    if (!(std::abs(zero) <= Half::kMax)) return std::nullopt;
    zeros[i] = static_cast<float>(zero);
  }
  return Tensor::of(scales.shape(), zeros);
}

// A layer's main weight stays compressed. Vectors, such as biases, fold into plain constants.
Value dequantize(Builder& b, const Tensor& codes, const protobuf::Message& quantization,
                 int channel_axis) {
  enum { kLinear = 101, kTable, kScale = 1, kBias, kEntries = 1 };
  const Term x{b, b.constant(codes)};
  const bool is_vector = codes.rank() < 2;
  if (quantization.has(kTable)) {
    const Tensor table = quantization.message(kTable).reals(kEntries);
    if (is_vector || codes.dtype() != DType::kU8) {
      return b.add(Gather{}, b.constant(table), x.cast(DType::kI32).value);
    }
    Ints shape(codes.rank(), 1);
    shape.insert(shape.end(), {table.size(), 1});
    return b.add(Depalettize{}, x.value, b.constant(table.reshaped(shape)));
  }
  const auto per_channel = [&](const Tensor& values) {
    return along_axis(b, b.constant(values), channel_axis, codes.rank());
  };
  const Tensor scales = quantization.message(kLinear).reals(kScale);
  Tensor biases = quantization.message(kLinear).reals(kBias);
  if (biases.size() == 0) biases = Tensor::full(DType::kF32, scales.shape(), 0);
  if (const auto zeros = is_vector ? std::nullopt : zero_points(scales, biases)) {
    return b.add(Dequantize{}, x.value, per_channel(scales), per_channel(*zeros));
  }
  // This too keeps the codes, since nothing folds a `dequantize`.
  const Value steps =
      is_vector ? (x.cast(DType::kF32) * per_channel(scales)).value
                : b.add(Dequantize{}, x.value, per_channel(scales), b.scalar(0, codes.dtype()));
  return Term{b, steps} + per_channel(biases);
}

// Turns a parameter into arguments of an operation.
struct Binder {
  Scope& scope;
  const std::string& name;
  std::vector<mil::Argument> arguments;

  void operator()(Value value) {
    if (!value) return;
    arguments.push_back({format_text("{}_{}", name, arguments.size())});
    scope.define(arguments.back().name, {.value = value});
  }
  void operator()(const Values& values) {
    for (const Value value : values) (*this)(value);
  }
  void operator()(const Ints& values) { hold(Tensor::of<int64_t>({std::ssize(values)}, values)); }
  void operator()(int64_t value) { hold(Tensor::of<int64_t>({}, {value})); }
  void operator()(int value) { (*this)(int64_t{value}); }
  void operator()(bool value) { (*this)(int64_t{value}); }
  void operator()(float value) { hold(Tensor::of<float>({}, {value})); }
  void operator()(const char* text) {
    arguments.push_back({"", mil::Literal{{.kind = mil::Type::Kind::kString}, {}, {}, {text}}});
  }
  void hold(const Tensor& tensor) {
    arguments.push_back(
        {"", mil::Literal{{.dtype = tensor.dtype(), .shape = tensor.shape()}, tensor}});
  }
};

}  // namespace

Term Layer::input(size_t index) const {
  require(index < inputs.size(), "it has {}, which is too few",
          count_of(std::ssize(inputs), "input"));
  return {b, inputs[index]};
}

Value Layer::weights(const protobuf::Message& owner, int field, Ints shape,
                     int channel_axis) const {
  enum { kFloats = 1, kHalves, kRaw = 30, kSignedRaw, kQuantization = 40, kBits = 1 };
  const protobuf::Message source = owner.message(field);
  if (source.has(kRaw) || source.has(kSignedRaw)) {
    const protobuf::Message quantization = source.message(kQuantization);
    const int64_t bits = quantization.integer(kBits);
    require(1 <= bits && bits <= 8, "its weights are quantized to {} bits", bits);
    const Bytes packed = source.bytes(source.has(kRaw) ? kRaw : kSignedRaw);
    if (shape.empty()) shape = {static_cast<int64_t>(packed.size()) * 8 / bits};
    const DType dtype = source.has(kRaw) ? DType::kU8 : DType::kI8;
    return dequantize(b, read_codes(packed, static_cast<int>(bits), dtype, shape), quantization,
                      channel_axis);
  }
  const Bytes halves = source.bytes(kHalves);
  const Tensor values =
      halves.size() == 0 ? source.reals(kFloats)
                         : halves.as_tensor(DType::kF16, {static_cast<int64_t>(halves.size()) / 2})
                               .widened(DType::kF32);
  if (shape.empty()) return b.constant(values);
  require(values.size() == element_count(shape), "it needs weights of shape {}, but has {}", shape,
          count_of(values.size(), "number"));
  return b.constant(values.reshaped(shape));
}

Values Layer::run_all(const std::string& type, const Parameters& parameters, size_t results) const {
  Scope scope;
  mil::Operation op{.type = type};
  for (const Parameter& parameter : parameters) {
    Binder binder{scope, parameter.name};
    std::visit(binder, parameter.value);
    if (!binder.arguments.empty()) op.inputs[parameter.name] = std::move(binder.arguments);
  }
  for (size_t i = 0; i < results; ++i) {
    op.outputs.push_back({std::to_string(i), {.kind = mil::Type::Kind::kOther}});
  }
  // The last opset in which indices count from the end, as they do in a NeuralNetwork.
  const std::map<std::string, std::string> no_checks;
  const Context context{.opset = mil::Opset::kCoreML6, .model = model, .checks = no_checks};
  Call call(op, scope, b, context);
  importers().find(type)->import(call, b);
  call.finish();
  Values values;
  for (const mil::NamedType& output : op.outputs) values.push_back(scope.tensor(output.name));
  return values;
}

Value Layer::run(const std::string& type, const Parameters& parameters) const {
  return run_all(type, parameters, 1)[0];
}

Value Layer::on_images(const std::function<Value(Value)>& body) const {
  const Value x = input();
  require(x.rank() >= 3, "it needs channels, height and width, but its input is {}", x.type());
  const Shape batch = x.shape().before(x.rank() - 3);
  const Value result =
      body(b.reshape(x, x.shape().from(x.rank() - 3).inserting(0, batch.element_count())));
  return b.reshape(result, concat(batch, result.shape().from(1)));
}

void LayerTable::add(int field, std::string_view name, std::function<Value(const Layer&)> import) {
  (*this)[field] = {
      name, [import = std::move(import)](const Layer& layer) { return Values{import(layer)}; }};
}

}  // namespace pippin::coreml
