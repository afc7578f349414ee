#include "frontends/coreml/network/layer.h"

#include "ir/compose/shapes.h"
#include "ir/ops/index.h"
#include "mil/literal.h"

namespace pippin::coreml {
namespace {

Value dequantize(Builder& b, Value codes, const protobuf::Message& quantization, int channel_axis) {
  enum { kLinear = 101, kTable, kScale = 1, kBias, kEntries = 1 };
  if (quantization.has(kTable)) {
    const Value table = b.constant(quantization.message(kTable).reals(kEntries));
    return b.add(Gather{}, table, b.cast(codes, DType::kI32));
  }
  const auto per_channel = [&](int field) {
    const Tensor values = quantization.message(kLinear).reals(field);
    if (values.size() == 0 && field == kBias) return b.scalar(0, DType::kF32);
    return along_axis(b, b.constant(values), channel_axis, codes.rank());
  };
  return Term{b, codes}.cast(DType::kF32) * per_channel(kScale) + per_channel(kBias);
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
    const Tensor codes = mil::unpack_bits(packed.view(), static_cast<int>(bits),
                                          source.has(kRaw) ? DType::kU8 : DType::kI8, shape,
                                          mil::BitOrder::kHighestFirst);
    return dequantize(b, b.constant(codes), quantization, channel_axis);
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
