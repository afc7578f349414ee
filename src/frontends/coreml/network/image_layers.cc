// The format's first layers, which work on the last three axes as channels, height and width.
#include "frontends/coreml/network/layer.h"
#include "frontends/coreml/sampling.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"

namespace pippin::coreml {
namespace {

using protobuf::Message;

Ints pair_or(const Message& params, int field, int64_t fallback) {
  const Ints values = params.integers(field);
  require(values.empty() || values.size() == 2, "{} is not a height and a width", values);
  return values.empty() ? Ints{fallback, fallback} : values;
}

// Top, bottom, left and right.
Ints read_borders(const Message& amounts) {
  enum { kEdges = 10, kStart = 1, kEnd };
  Ints sizes;
  for (const Message& edge : amounts.messages(kEdges)) {
    sizes.insert(sizes.end(), {edge.integer(kStart), edge.integer(kEnd)});
  }
  return sizes.empty() ? Ints(4, 0) : sizes;
}

void add_padding(Parameters& parameters, const Message& params, int valid_field, int same_field) {
  enum { kAmounts = 1, kTopLeftHeavy = 1 };
  if (params.has(same_field)) {
    const bool lower = params.message(same_field).flag(kTopLeftHeavy);
    parameters.push_back({"pad_type", lower ? "same_lower" : "same"});
    return;
  }
  parameters.push_back({"pad_type", "custom"});
  parameters.push_back({"pad", read_borders(params.message(valid_field).message(kAmounts))});
}

Value import_convolution(const Layer& layer) {
  // clang-format off
  enum { kOutputs = 1, kKernelChannels, kGroups = 10, kKernel = 20, kStride = 30, kDilation = 40,
         kValid = 50, kSame, kTransposed = 60, kHasBias = 70, kWeights = 90, kBias, kSize = 100 };
  // clang-format on
  const Message& params = layer.params;
  const int64_t outputs = params.integer(kOutputs), channels = params.integer(kKernelChannels);
  const int64_t groups = std::max<int64_t>(params.integer(kGroups), 1);
  const Ints kernel = pair_or(params, kKernel, 3);
  const bool transposed = params.flag(kTransposed);
  const Value weight =
      layer.inputs.size() > 1 ? layer.inputs[1]
      : transposed ? layer.weights(kWeights, {channels, outputs / groups, kernel[0], kernel[1]}, 1)
                   : layer.weights(kWeights, {outputs, channels, kernel[0], kernel[1]});
  Parameters parameters = {
      {"weight", weight},
      {"bias", params.flag(kHasBias) ? layer.weights(kBias, {outputs}) : Value{}},
      {"strides", pair_or(params, kStride, 1)},
      {"dilations", pair_or(params, kDilation, 1)},
      {"groups", groups}};
  add_padding(parameters, params, kValid, kSame);
  if (transposed && params.has(kSize)) {
    const Ints size = pair_or(params, kSize, 0);
    parameters.push_back({"output_shape", Ints{1, outputs, size[0], size[1]}});
  }
  return layer.on_images([&](Value x) {
    parameters.push_back({"x", x});
    return layer.run(transposed ? "conv_transpose" : "conv", parameters);
  });
}

Value import_pooling(const Layer& layer) {
  // clang-format off
  enum { kType = 1, kKernel = 10, kStride = 20, kValid = 30, kSame, kLastPixel,
         kExcludePadding = 50, kGlobal = 60, kLastPixelPads = 10, kAverage = 1 };
  // clang-format on
  const Message& params = layer.params;
  const int64_t type = params.integer(kType);
  if (params.flag(kGlobal)) {
    return layer.run(pick(type, {"reduce_max", "reduce_mean", "reduce_l2_norm"}),
                     {{"x", layer.input()}, {"axes", Ints{-2, -1}}, {"keep_dims", true}});
  }
  Parameters parameters = {{"kernel_sizes", pair_or(params, kKernel, 3)},
                           {"strides", pair_or(params, kStride, 1)}};
  if (params.has(kLastPixel)) {
    const Ints pads = pair_or(params.message(kLastPixel), kLastPixelPads, 0);
    parameters.push_back({"pad_type", "custom"});
    parameters.push_back({"pad", Ints{pads[0], pads[0], pads[1], pads[1]}});
    parameters.push_back({"ceil_mode", true});
  } else {
    add_padding(parameters, params, kValid, kSame);
  }
  if (type == kAverage) {
    parameters.push_back({"exclude_padding_from_average", params.flag(kExcludePadding)});
  }
  return layer.on_images([&](Value x) {
    parameters.push_back({"x", x});
    return layer.run(pick(type, {"max_pool", "avg_pool", "l2_pool"}), parameters);
  });
}

Value import_activation(const Layer& layer) {
  enum { kAlpha = 1, kBeta, kPRelu = 25, kParametricSoftplus = 71 };
  struct Activation {
    int field;
    const char* type;
    int numbers;  // Alpha, then beta.
  };
  constexpr Activation kActivations[] = {
      {5, "linear_activation", 2}, {10, "relu", 0},         {15, "leaky_relu", 1},
      {20, "thresholded_relu", 1}, {30, "tanh", 0},         {31, "scaled_tanh", 2},
      {40, "sigmoid", 0},          {41, "sigmoid_hard", 2}, {50, "elu", 1},
      {60, "softsign", 0},         {70, "softplus", 0},
  };
  const int field = layer.params.choice();
  const Message params = layer.params.message(field);
  const Term x = layer.input();
  for (const Activation& activation : kActivations) {
    if (activation.field != field) continue;
    Parameters parameters = {
        {"x", x}, {"alpha", params.real(kAlpha)}, {"beta", params.real(kBeta)}};
    parameters.resize(1 + activation.numbers);
    return layer.run(activation.type, parameters);
  }
  const auto per_channel = [&](int which) {
    const Value values = layer.weights(params, which, {});
    return values.dim(0) == 1 ? values : unsqueeze(layer.b, values, {1, 2});
  };
  if (field == kPRelu) return x.apply(BinaryKind::kPRelu, per_channel(kAlpha));
  require(field == kParametricSoftplus, "it has the unknown activation {}", field);
  return (x * per_channel(kBeta)).apply(UnaryKind::kSoftplus) * per_channel(kAlpha);
}

// From rank 4 on, the last three axes are the features, and the result has [C,1,1] there.
Value import_inner_product(const Layer& layer) {
  enum { kInputs = 1, kOutputs, kHasBias = 10, kWeights = 20, kBias };
  const int64_t outputs = layer.params.integer(kOutputs);
  const Value weight = layer.weights(kWeights, {outputs, layer.params.integer(kInputs)});
  const Value bias = layer.params.flag(kHasBias) ? layer.weights(kBias, {outputs}) : Value{};
  const auto linear = [&](Value x) {
    return layer.run("linear", {{"x", x}, {"weight", weight}, {"bias", bias}});
  };
  if (layer.input().value.rank() < 4) return linear(layer.input());
  return layer.on_images(
      [&](Value x) { return unsqueeze(layer.b, linear(flatten(layer.b, x, 1)), {2, 3}); });
}

Value import_batchnorm(const Layer& layer) {
  enum {
    kChannels = 1,
    kCompute = 5,
    kInstance,
    kEpsilon = 10,
    kGamma = 15,
    kBeta,
    kMean,
    kVariance
  };
  const Message& params = layer.params;
  const Ints shape = {params.integer(kChannels)};
  Parameters parameters = {{"gamma", layer.weights(kGamma, shape)},
                           {"beta", layer.weights(kBeta, shape)},
                           {"epsilon", params.has(kEpsilon) ? params.real(kEpsilon) : 1e-5f}};
  const bool computed = params.flag(kCompute);
  require(!computed || params.flag(kInstance), "Pippin does not read statistics over the batch");
  if (!computed) {
    parameters.push_back({"mean", layer.weights(kMean, shape)});
    parameters.push_back({"variance", layer.weights(kVariance, shape)});
  }
  return layer.on_images([&](Value x) {
    parameters.push_back({"x", x});
    return layer.run(computed ? "instance_norm" : "batch_norm", parameters);
  });
}

Value import_mvn(const Layer& layer) {
  enum { kAcrossChannels = 1, kNormalizeVariance, kEpsilon };
  const Message& params = layer.params;
  const Term x = layer.input();
  const Ints axes = axis_range(params.flag(kAcrossChannels) ? -3 : -2, 0);
  if (!params.flag(kNormalizeVariance))
    return x - reduce(layer.b, ReduceKind::kMean, x, axes, true);
  const float epsilon = params.has(kEpsilon) ? params.real(kEpsilon) : 1e-6f;
  return layer.run("layer_norm", {{"x", x}, {"axes", axes}, {"epsilon", epsilon}});
}

Value import_lrn(const Layer& layer) {
  enum { kAlpha = 1, kBeta, kSize, kOffset };
  const Message& params = layer.params;
  return layer.on_images([&](Value x) {
    return layer.run("local_response_norm",
                     {{"x", x},
                      {"size", params.integer(kSize)},
                      {"alpha", params.real(kAlpha)},
                      {"beta", params.real(kBeta)},
                      {"k", params.has(kOffset) ? params.real(kOffset) : 1.0f}});
  });
}

Value import_padding(const Layer& layer) {
  enum { kConstant = 1, kReflection, kReplication, kAmounts = 10, kValue = 1 };
  const Message& params = layer.params;
  return layer.run("pad", {{"x", layer.input()},
                           {"pad", read_borders(params.message(kAmounts))},
                           {"mode", params.has(kReflection)    ? "reflect"
                                    : params.has(kReplication) ? "replicate"
                                                               : "constant"},
                           {"constant_val", params.message(kConstant).real(kValue)}});
}

// With a second input, the result has that one's height and width.
Value import_crop(const Layer& layer) {
  enum { kAmounts = 1, kOffset = 5 };
  return layer.on_images([&](Value x) {
    const Ints cut = read_borders(layer.params.message(kAmounts));
    const Ints offset = pair_or(layer.params, kOffset, 0);
    require(cut.size() == 4, "it needs an amount for each edge");
    for (const int i : {0, 1}) {
      const SliceRange range =
          layer.inputs.size() > 1
              ? SliceRange{offset[i],
                           layer.inputs[1].dim(normalize_axis(i - 2, layer.inputs[1].rank()))}
              : SliceRange{cut[2 * i], x.dim(i + 2) - cut[2 * i] - cut[2 * i + 1]};
      x = slice_axis(layer.b, x, i + 2, range);
    }
    return x;
  });
}

Value import_upsample(const Layer& layer) {
  enum { kFactors = 1, kBilinear = 5, kGrid, kFractions = 7 };
  const Message& params = layer.params;
  const Tensor factors = params.has(kFractions)
                             ? params.reals(kFractions)
                             : Tensor::of<int64_t>({2}, pair_or(params, kFactors, 1));
  require(factors.size() == 2, "it needs a factor for the height and one for the width");
  return layer.on_images([&](Value x) {
    const Shape sizes = {scaled_size(x.dim(2), static_cast<float>(factors.at(0))),
                         scaled_size(x.dim(3), static_cast<float>(factors.at(1)))};
    if (!params.flag(kBilinear)) return resize_nearest(layer.b, x, sizes, false);
    return resize_linear(
        layer.b, x, sizes,
        pick(params.integer(kGrid),
             {Sampling::kDefault, Sampling::kStrictAlignCorners, Sampling::kUnalignCorners}));
  });
}

Value import_resize_bilinear(const Layer& layer) {
  enum { kSize = 1, kMode, kMethod = 1 };
  const Sampling sampling = pick(layer.params.message(kMode).integer(kMethod),
                                 {Sampling::kStrictAlignCorners, Sampling::kAlignCorners,
                                  Sampling::kDefault, Sampling::kOffsetCorners});
  return layer.on_images([&](Value x) {
    return resize_linear(layer.b, x, pair_or(layer.params, kSize, 1), sampling);
  });
}

Value import_unary(const Layer& layer) {
  enum { kType = 1, kAlpha, kEpsilon, kShift, kScale };
  enum { kSqrt, kRsqrt, kInverse, kPower, kExp, kLog, kAbs, kThreshold };
  const Message& params = layer.params;
  const Term scaled = params.has(kScale) ? layer.input() * params.real(kScale) : layer.input();
  const Term x = params.has(kShift) ? scaled + params.real(kShift) : scaled;
  const float epsilon = params.has(kEpsilon) ? params.real(kEpsilon) : 1e-6f;
  switch (params.integer(kType)) {
    case kSqrt: return x.apply(UnaryKind::kSqrt);
    case kRsqrt: return (x + epsilon).apply(UnaryKind::kRsqrt);
    case kInverse: return (x + epsilon).apply(UnaryKind::kReciprocal);
    case kPower: return x.apply(BinaryKind::kPow, params.real(kAlpha));
    case kExp: return x.apply(UnaryKind::kExp);
    case kLog: return (x + params.real(kEpsilon)).apply(UnaryKind::kLog);
    case kAbs: return x.apply(UnaryKind::kAbs);
    case kThreshold: return x.apply(BinaryKind::kMax, params.real(kAlpha));
    default: fail("it has the unknown function {}", params.integer(kType));
  }
}

// A parameter of shape [1], [C], [1,H,W] or [C,H,W].
Value image_parameter(const Layer& layer, int shape_field, int weights_field) {
  Ints shape = layer.params.integers(shape_field);
  if (shape.size() == 1 && shape[0] != 1) shape.resize(3, 1);
  return layer.weights(weights_field, shape);
}

Value import_scale(const Layer& layer) {
  enum { kScaleShape = 1, kScale, kHasBias, kBiasShape, kBias };
  const Term scaled = layer.input() * image_parameter(layer, kScaleShape, kScale);
  return layer.params.flag(kHasBias) ? scaled + image_parameter(layer, kBiasShape, kBias) : scaled;
}

Value import_reduce(const Layer& layer) {
  enum { kMode = 1, kEpsilon, kAxes, kLogSum = 3, kArgMax = 9 };
  const Message& params = layer.params;
  const Ints axes = pick<Ints>(params.integer(kAxes), {{-3, -2, -1}, {-2, -1}, {-3}, {-2}, {-1}});
  const int64_t mode = params.integer(kMode);
  Value x = layer.input();
  if (mode == kArgMax) {
    require(axes.size() == 1, "argmax takes one axis");
    return layer.run("reduce_argmax", {{"x", x}, {"axis", axes[0]}, {"keep_dims", true}});
  }
  if (mode == kLogSum) {  // Here, the sum of the logarithms.
    x = layer.run("log",
                  {{"x", x}, {"epsilon", params.has(kEpsilon) ? params.real(kEpsilon) : 1e-6f}});
  }
  return layer.run(
      pick(mode, {"reduce_sum", "reduce_mean", "reduce_prod", "reduce_sum", "reduce_sum_square",
                  "reduce_l1_norm", "reduce_l2_norm", "reduce_max", "reduce_min"}),
      {{"x", x}, {"axes", axes}, {"keep_dims", true}});
}

// Gives [C,H,W] new sizes, reading and writing the elements channel by channel or pixel by pixel.
Value reshape_images(Builder& b, Value x, const Shape& sizes, bool channels_last) {
  if (!channels_last) return b.reshape(x, sizes.inserting(0, x.dim(0)));
  const Value pixels = b.reshape(move_axis(b, x, 1, 3), {x.dim(0), sizes[1], sizes[2], sizes[0]});
  return move_axis(b, pixels, 3, 1);
}

Value import_reshape(const Layer& layer) {
  enum { kShape = 1, kChannelsLast };
  const Shape target = layer.params.integers(kShape);
  const bool channels_last = layer.params.flag(kChannelsLast);
  if (target.rank() == 3) {
    return layer.on_images(
        [&](Value x) { return reshape_images(layer.b, x, target, channels_last); });
  }
  const Value x = layer.input();
  require(target.rank() == 4 && x.rank() == 5 && x.dim(1) == 1,
          "Pippin does not read a reshape of {} to {}", x.type(), target);
  const Value flat = channels_last ? move_axis(layer.b, x, 2, 4) : x;
  if (!channels_last) return layer.b.reshape(flat, target.inserting(1, 1));
  return move_axis(layer.b, layer.b.reshape(flat, {target[0], 1, target[2], target[3], target[1]}),
                   4, 2);
}

// The order names sequence, channels, height and width; the batch stays where it is.
Value import_permute(const Layer& layer) {
  enum { kOrder = 1 };
  Ints perm = layer.params.integers(kOrder);
  if (perm.empty()) return layer.input();
  require(perm.size() == 4 && is_permutation(perm), "{} is not an order of four axes", perm);
  if (layer.input().value.rank() == 5) {
    for (int64_t& axis : perm) axis += axis > 0 ? 1 : 0;
    perm.insert(perm.begin() + 1, 1);
  }
  return layer.run("transpose", {{"x", layer.input()}, {"perm", perm}});
}

Value import_slice(const Layer& layer) {
  enum { kStart = 1, kEnd, kStride, kAxis };
  const Message& params = layer.params;
  return layer.on_images([&](Value x) {
    const int axis = pick(params.integer(kAxis), {1, 2, 3});
    const int64_t stride = std::max<int64_t>(params.integer(kStride), 1);
    return slice_axis(
        layer.b, x, axis,
        clamp_slice(x.dim(axis), params.integer(kStart), params.integer(kEnd), stride));
  });
}

}  // namespace

void add_image_layers(LayerTable& table) {
  table.add(100, "convolution", import_convolution);
  table.add(120, "pooling", import_pooling);
  table.add(130, "activation", import_activation);
  table.add(140, "innerProduct", import_inner_product);
  table.add(160, "batchnorm", import_batchnorm);
  table.add(165, "mvn", import_mvn);
  table.add(170, "l2normalize", [](const Layer& layer) {
    enum { kEpsilon = 1 };
    const float epsilon = layer.params.has(kEpsilon) ? layer.params.real(kEpsilon) : 1e-6f;
    return layer.run("l2_norm", {{"x", layer.input()}, {"epsilon", epsilon}});
  });
  table.add(175, "softmax", [](const Layer& layer) {
    const Value x = layer.input();
    return layer.run("softmax", {{"x", x}, {"axis", x.rank() >= 3 ? -3 : -1}});
  });
  table.add(180, "lrn", import_lrn);
  table.add(190, "crop", import_crop);
  table.add(200, "padding", import_padding);
  table.add(210, "upsample", import_upsample);
  table.add(211, "resizeBilinear", import_resize_bilinear);
  table.add(220, "unary", import_unary);
  table.add(245, "scale", import_scale);
  table.add(250, "bias", [](const Layer& layer) {
    enum { kShape = 1, kBias };
    return layer.input() + image_parameter(layer, kShape, kBias);
  });
  table.add(280, "reduce", import_reduce);
  table.add(290, "loadConstant", [](const Layer& layer) {
    enum { kShape = 1, kData };
    return unsqueeze(layer.b, layer.weights(kData, layer.params.integers(kShape)), {0, 1});
  });
  table.add(300, "reshape", import_reshape);
  table.add(301, "flatten", [](const Layer& layer) {
    enum { kChannelsLast = 1 };
    return layer.on_images([&](Value x) {
      return reshape_images(layer.b, x, {x.shape().from(1).element_count(), 1, 1},
                            layer.params.flag(kChannelsLast));
    });
  });
  table.add(310, "permute", import_permute);
  table.add(320, "concat", [](const Layer& layer) {
    enum { kAlongSequence = 100 };
    return layer.run("concat", {{"values", layer.inputs},
                                {"axis", layer.params.flag(kAlongSequence) ? -5 : -3}});
  });
  table[330] = {"split", [](const Layer& layer) {
                  return layer.run_all("split", {{"x", layer.input()}, {"axis", -3}},
                                       layer.output_count);
                }};
  table.add(345, "reorganizeData", [](const Layer& layer) {
    enum { kMode = 1, kBlock, kPixelShuffle = 2 };
    const int64_t mode = layer.params.integer(kMode);
    return layer.on_images([&](Value x) {
      return pick(mode, {space_to_depth, depth_to_space, depth_to_space})(
          layer.b, x, layer.params.integer(kBlock), mode == kPixelShuffle);
    });
  });
  table.add(350, "slice", import_slice);
}

}  // namespace pippin::coreml
