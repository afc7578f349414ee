#include "frontends/coreml/network/import.h"

#include "frontends/coreml/classifier.h"
#include "frontends/coreml/network/layer.h"
#include "ir/compose/shapes.h"

namespace pippin::coreml {
namespace {

using mil::Feature;
using protobuf::Message;

// clang-format off
enum NetworkField {
  kLayers = 1, kPreprocessing, kExactArrays = 5, kRank4Images,
  kTextLabels = 100, kNumberLabels, kScoresName = 200,
};
enum LayerField { kName = 1, kInputs, kOutputs, kFirstKind = 100 };

constexpr std::pair<int, std::string_view> kUnreadLayers[] = {
    {212, "cropResize"}, {270, "dot"}, {340, "sequenceRepeat"},
    {400, "simpleRecurrent"}, {410, "gru"}, {420, "uniDirectionalLSTM"},
    {430, "biDirectionalLSTM"}, {500, "custom"}, {605, "branch"}, {615, "loop"},
    {620, "loopBreak"}, {625, "loopContinue"}, {640, "rangeDynamic"}, {935, "scatter"},
    {945, "scatterND"}, {954, "scatterAlongAxis"}, {965, "reverseSeq"}, {1000, "sliceDynamic"},
    {1170, "randomNormalLike"}, {1175, "randomNormalStatic"}, {1180, "randomNormalDynamic"},
    {1190, "randomUniformLike"}, {1195, "randomUniformStatic"}, {1200, "randomUniformDynamic"},
    {1210, "randomBernoulliLike"}, {1215, "randomBernoulliStatic"},
    {1220, "randomBernoulliDynamic"}, {1230, "categoricalDistribution"}, {1313, "whereNonZero"},
    {1400, "NonMaximumSuppression"}, {1450, "oneHot"}, {1465, "pooling3d"},
    {1466, "globalPooling3d"}, {1470, "sliceBySize"}, {1471, "convolution3d"},
};
// clang-format on

const LayerTable& layer_kinds() {
  static const LayerTable table = [] {
    LayerTable all;
    for (const auto& [field, name] : kUnreadLayers) all[field].name = name;
    add_image_layers(all);
    add_tensor_layers(all);
    return all;
  }();
  return table;
}

void require_known_layers(const std::vector<Message>& layers) {
  std::map<std::string, std::string> unknown;
  for (const Message& layer : layers) {
    const int field = layer.choice(kFirstKind);
    const auto kind = layer_kinds().find(field);
    if (kind == layer_kinds().end()) {
      unknown.emplace(format_text("kind {}", field), layer.text(kName));
    } else if (!kind->second.import) {
      unknown.emplace(kind->second.name, layer.text(kName));
    }
  }
  refuse_unknown(unknown, "NeuralNetwork layer type",
                 "pass the source model, or convert it to an ML Program");
}

// Unless a network asks for its own ranks, every value is [sequence, batch, C, H, W].
Value map_input(Builder& b, const Message& network, const Feature& feature, Value given) {
  const Value x = b.cast(given, DType::kF32);
  if (feature.kind == Feature::Kind::kImage) {
    return network.flag(kRank4Images) ? x : unsqueeze(b, x, {0});
  }
  if (network.flag(kExactArrays) || x.rank() == 5) return x;
  require(x.rank() == 1 || x.rank() == 3, "input {} must be [C] or [C,H,W] in this network, not {}",
          quote(feature.name), x.type());
  return unsqueeze(b, x, x.rank() == 1 ? Ints{0, 1, 3, 4} : Ints{0, 1});
}

Value map_output(Builder& b, const Message& network, const Feature& feature, Value x) {
  const bool fixed =
      !feature.shape.empty() && feature.enumerated_shapes.empty() && feature.size_ranges.empty();
  if (fixed && x.shape().element_count() == element_count(feature.shape)) {
    return b.reshape(x, feature.shape);
  }
  if (network.flag(kExactArrays) || x.rank() != 5 || x.dim(0) != 1 || x.dim(1) != 1) return x;
  return squeeze(b, x, feature.kind == Feature::Kind::kImage ? Ints{0} : Ints{0, 1});
}

Value preprocess(Builder& b, const Message& step, const Feature& feature, Term image) {
  enum { kScaler = 10, kMeanImage, kScale = 10, kBlue = 20, kGreen, kRed, kGray = 30, kMean = 1 };
  const int rank = image.value.rank();
  if (step.has(kMeanImage)) {
    const Value mean = b.constant(step.message(kMeanImage).reals(kMean));
    return image - b.reshape(mean, image.value.shape().from(rank - 3));
  }
  if (!step.has(kScaler)) return image;
  const Message scaler = step.message(kScaler);
  const Ints fields = feature.colors == Feature::Colors::kRgb   ? Ints{kRed, kGreen, kBlue}
                      : feature.colors == Feature::Colors::kBgr ? Ints{kBlue, kGreen, kRed}
                                                                : Ints{kGray};
  std::vector<float> bias;
  for (const int64_t field : fields) bias.push_back(scaler.real(static_cast<int>(field)));
  const float scale = scaler.has(kScale) ? scaler.real(kScale) : 1;
  return image * scale + b.constant(Tensor::of<float>({std::ssize(bias), 1, 1}, bias));
}

FeatureValues map_inputs(Builder& b, const Message& network, const mil::Function& function,
                         const FeatureValues& inputs) {
  FeatureValues values;
  for (const Feature& feature : function.input_features) {
    b.set_source(Source{.name = feature.name, .op_type = "input"});
    Value x = map_input(b, network, feature, inputs.at(feature.name));
    for (const Message& step : network.messages(kPreprocessing)) {
      // A step without a name is for the only image.
      const std::string name = step.text(kName);
      if (feature.kind == Feature::Kind::kImage && (name.empty() || name == feature.name)) {
        x = preprocess(b, step, feature, {b, x});
      }
    }
    values[feature.name] = x;
  }
  return values;
}

Value find_value(const FeatureValues& values, const std::string& name) {
  if (!values.contains(name)) fail("no layer gives {} before it is used", quote(name));
  return values.at(name);
}

void import_layer(const Message& source, FeatureValues& values, Builder& b, Model& model) {
  const int field = source.choice(kFirstKind);
  const LayerKind& kind = layer_kinds().at(field);
  const Source place{.name = source.text(kName), .op_type = std::string(kind.name)};
  b.set_source(place);
  with_place([&] { return to_string(place); },
             [&] {
               const Message params = source.message(field);
               const std::vector<std::string> names = source.texts(kOutputs);
               Layer layer{params, {}, names.size(), b, model};
               for (const std::string& name : source.texts(kInputs)) {
                 layer.inputs.push_back(find_value(values, name));
               }
               const Values results = kind.import(layer);
               require(results.size() == names.size(), "it has {}, but names {}",
                       count_of(std::ssize(results), "result"), names.size());
               for (size_t i = 0; i < names.size(); ++i) {
                 const Value result = b.cast(results[i], DType::kF32);
                 values[names[i]] = result.rank() == 0 ? b.reshape(result, {1}) : result;
               }
             });
}

Value find_scores(const Message& network, const std::vector<Message>& layers,
                  const FeatureValues& values) {
  std::string scores = network.text(kScoresName);
  if (scores.empty() && !layers.empty()) scores = layers.back().text(kOutputs);
  return find_value(values, scores);
}

}  // namespace

std::optional<Labels> network_labels(const Bytes& bytes) {
  enum { kItems = 1 };
  const Message network(bytes);
  if (network.has(kNumberLabels)) return network.message(kNumberLabels).integers(kItems);
  if (network.has(kTextLabels)) return network.message(kTextLabels).texts(kItems);
  return std::nullopt;
}

FeatureValues import_network(const Bytes& bytes, const mil::Function& function,
                             const FeatureValues& inputs, Builder& b, Model& model) {
  const Message network(bytes);
  const std::vector<Message> layers = network.messages(kLayers);
  require_known_layers(layers);
  FeatureValues values = map_inputs(b, network, function, inputs);
  for (const Message& layer : layers) import_layer(layer, values, b, model);

  FeatureValues results;
  if (const std::optional<Labels> labels = network_labels(bytes)) {
    const auto [label, probabilities] =
        classify(b, find_scores(network, layers, values), *labels, model);
    results[function.predicted_probabilities] = probabilities;
    results[function.predicted_label] = label;
  }
  for (const Feature& feature : function.output_features) {
    if (results.contains(feature.name)) continue;
    results[feature.name] = map_output(b, network, feature, find_value(values, feature.name));
  }
  return results;
}

}  // namespace pippin::coreml
