// The layers that take tensors of any rank.
#include "frontends/coreml/network/layer.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/index.h"

namespace pippin::coreml {
namespace {

using protobuf::Message;
using U = UnaryKind;
using B = BinaryKind;

template <class Kind>
struct Row {
  int field;
  std::string_view name;
  Kind kind;
  int scalar_field = 0;  // Holds the second operand of a layer with one input.
};

constexpr Row<U> kUnary[] = {
    {665, "ceil", U::kCeil},   {670, "floor", U::kFloor}, {680, "sign", U::kSign},
    {685, "round", U::kRound}, {710, "sin", U::kSin},     {715, "cos", U::kCos},
    {720, "tan", U::kTan},     {730, "asin", U::kAsin},   {735, "acos", U::kAcos},
    {740, "atan", U::kAtan},   {750, "sinh", U::kSinh},   {755, "cosh", U::kCosh},
    {760, "tanh", U::kTanh},   {770, "asinh", U::kAsinh}, {775, "acosh", U::kAcosh},
    {780, "atanh", U::kAtanh}, {790, "erf", U::kErf},
};

constexpr Row<B> kBinary[] = {
    {230, "add", B::kAdd, 1},
    {231, "multiply", B::kMul, 1},
    {260, "max", B::kMax},
    {261, "min", B::kMin},
    {815, "equal", B::kEqual, 1},
    {820, "notEqual", B::kNotEqual, 1},
    {825, "lessThan", B::kLess, 2},
    {827, "lessEqual", B::kLessEqual, 2},
    {830, "greaterThan", B::kGreater, 2},
    {832, "greaterEqual", B::kGreaterEqual, 2},
    {840, "logicalOr", B::kOr},
    {845, "logicalXor", B::kXor},
    {855, "logicalAnd", B::kAnd},
    {865, "modBroadcastable", B::kRem},
    {870, "minBroadcastable", B::kMin},
    {875, "maxBroadcastable", B::kMax},
    {880, "addBroadcastable", B::kAdd},
    {885, "powBroadcastable", B::kPow},
    {890, "divideBroadcastable", B::kDiv},
    {895, "floorDivBroadcastable", B::kFloorDiv},
    {900, "multiplyBroadcastable", B::kMul},
    {905, "subtractBroadcastable", B::kSub},
};

constexpr Row<const char*> kReductions[] = {
    {1250, "reduceL1", "reduce_l1_norm"},
    {1255, "reduceL2", "reduce_l2_norm"},
    {1260, "reduceMax", "reduce_max"},
    {1265, "reduceMin", "reduce_min"},
    {1270, "reduceSum", "reduce_sum"},
    {1275, "reduceProd", "reduce_prod"},
    {1280, "reduceMean", "reduce_mean"},
    {1285, "reduceLogSum", "reduce_log_sum"},
    {1290, "reduceSumSquare", "reduce_sum_square"},
    {1295, "reduceLogSumExp", "reduce_log_sum_exp"},
};

// Most layers with an axis or a list of sizes have it first.
constexpr int kAxis = 1;
constexpr int kSizes = 1;

Term combine_inputs(const Layer& layer, B kind) {
  const bool logical = kind == B::kAnd || kind == B::kOr || kind == B::kXor;
  const auto operand = [&](size_t i) {
    return layer.input(i).cast(logical ? DType::kBool : DType::kF32);
  };
  Value result = operand(0);
  for (size_t i = 1; i < layer.inputs.size(); ++i) {
    result = Term{layer.b, result}.apply(kind, operand(i));
  }
  return {layer.b, result};
}

void add_elementwise_layers(LayerTable& table) {
  for (const Row<U>& row : kUnary) {
    table.add(row.field, row.name,
              [row](const Layer& layer) { return layer.input().apply(row.kind); });
  }
  for (const Row<B>& row : kBinary) {
    table.add(row.field, row.name, [row](const Layer& layer) {
      if (row.scalar_field == 0 || layer.inputs.size() > 1) return combine_inputs(layer, row.kind);
      return layer.input().apply(row.kind, layer.params.real(row.scalar_field));
    });
  }
  table.add(240, "average", [](const Layer& layer) {
    return combine_inputs(layer, B::kAdd) / static_cast<double>(layer.inputs.size());
  });
  table.add(600, "copy", [](const Layer& layer) { return layer.input(); });
  table.add(660, "clip", [](const Layer& layer) {
    enum { kMin = 1, kMax };
    return layer.input().apply(U::kClamp, layer.params.real(kMin), layer.params.real(kMax));
  });
  table.add(700, "exp2",
            [](const Layer& layer) { return layer.run("exp2", {{"x", layer.input()}}); });
  table.add(795, "gelu", [](const Layer& layer) {
    enum { kMode = 1 };
    const char* mode =
        pick(layer.params.integer(kMode), {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"});
    return layer.run("gelu", {{"x", layer.input()}, {"mode", mode}});
  });
  table.add(850, "logicalNot",
            [](const Layer& layer) { return layer.input().apply(B::kEqual, 0); });
  table.add(1330, "whereBroadcastable", [](const Layer& layer) {
    return layer.input().cast(DType::kBool).select(layer.input(1), layer.input(2));
  });
  table.add(1460, "clampedReLU", [](const Layer& layer) {
    enum { kAlpha = 1, kBeta };
    return layer.run("clamped_relu", {{"x", layer.input()},
                                      {"alpha", layer.params.real(kAlpha)},
                                      {"beta", layer.params.real(kBeta)}});
  });
}

auto arg_reduction(const char* type) {
  return [=](const Layer& layer) {
    enum { kRemoveAxis = 2 };
    return layer.run(type, {{"x", layer.input()},
                            {"axis", layer.params.integer(kAxis)},
                            {"keep_dims", !layer.params.flag(kRemoveAxis)}});
  };
}

void add_reduction_layers(LayerTable& table) {
  for (const Row<const char*>& row : kReductions) {
    table.add(row.field, row.name, [row](const Layer& layer) {
      enum { kAxes = 1, kKeepDims, kAll };
      const Value x = layer.input();
      const Ints axes =
          layer.params.flag(kAll) ? axis_range(0, x.rank()) : layer.params.integers(kAxes);
      return layer.run(row.kind,
                       {{"x", x}, {"axes", axes}, {"keep_dims", layer.params.flag(kKeepDims)}});
    });
  }
  table.add(950, "softmaxND", [](const Layer& layer) {
    return layer.run("softmax", {{"x", layer.input()}, {"axis", layer.params.integer(kAxis)}});
  });
  table[1015] = {"topK", [](const Layer& layer) {
                   enum { kCount = 2, kSmallest };
                   const Parameter k = layer.inputs.size() > 1
                                           ? Parameter{"k", layer.indices(1)}
                                           : Parameter{"k", layer.params.integer(kCount)};
                   return layer.run_all("topk",
                                        {{"x", layer.input()},
                                         k,
                                         {"axis", layer.params.integer(kAxis)},
                                         {"ascending", layer.params.flag(kSmallest)}},
                                        2);
                 }};
  table.add(1020, "argMin", arg_reduction("reduce_argmin"));
  table.add(1025, "argMax", arg_reduction("reduce_argmax"));
  table.add(1455, "cumSum", [](const Layer& layer) {
    enum { kExclusive = 2, kReverse };
    require(layer.inputs.size() == 1, "Pippin does not read an axis that is computed");
    return layer.run("cumsum", {{"x", layer.input()},
                                {"axis", layer.params.integer(kAxis)},
                                {"exclusive", layer.params.flag(kExclusive)},
                                {"reverse", layer.params.flag(kReverse)}});
  });
  table.add(1461, "argSort", [](const Layer& layer) {
    enum { kDescending = 2 };
    return layer.run("argsort", {{"x", layer.input()},
                                 {"axis", layer.params.integer(kAxis)},
                                 {"ascending", !layer.params.flag(kDescending)}});
  });
}

Value import_batched_matmul(const Layer& layer) {
  enum { kTransposeA = 1, kTransposeB, kRows = 5, kColumns, kHasBias, kWeights, kBias };
  const Message& params = layer.params;
  if (layer.inputs.size() > 1) {
    return layer.run("matmul", {{"x", layer.input()},
                                {"y", layer.input(1)},
                                {"transpose_x", params.flag(kTransposeA)},
                                {"transpose_y", params.flag(kTransposeB)}});
  }
  const int64_t columns = params.integer(kColumns);
  return layer.run("linear",
                   {{"x", layer.input()},
                    {"weight", layer.weights(kWeights, {columns, params.integer(kRows)})},
                    {"bias", params.flag(kHasBias) ? layer.weights(kBias, {columns}) : Value{}}});
}

// The indices end in an axis of size 1, which the embedding replaces.
Value embed(const Layer& layer, Value indices, int has_bias_field) {
  enum { kWords = 1, kWidth, kWeights = 20, kBias };
  Builder& b = layer.b;
  const int64_t width = layer.params.integer(kWidth);
  const Value table =
      swap_axes(b, layer.weights(kWeights, {width, layer.params.integer(kWords)}), 0, 1);
  const Term rows{b, b.add(Gather{}, table, b.cast(indices, DType::kI32))};
  return layer.params.flag(has_bias_field) ? rows + layer.weights(kBias, {width}) : rows;
}

Value import_layer_norm(const Layer& layer) {
  enum { kEpsilon = 2, kGamma, kBeta };
  const Ints shape = layer.params.integers(kSizes);
  return layer.run("layer_norm", {{"x", layer.input()},
                                  {"axes", axis_range(-std::ssize(shape), 0)},
                                  {"gamma", layer.weights(kGamma, shape)},
                                  {"beta", layer.weights(kBeta, shape)},
                                  {"epsilon", layer.params.real(kEpsilon)}});
}

Value import_tensor_slice(const Layer& layer) {
  enum { kBegin = 1, kBeginMask, kEnd, kEndMask, kStrides, kSqueezeMask };
  const Message& params = layer.params;
  Parameters parameters = {{"x", layer.input()},
                           {"begin", params.integers(kBegin)},
                           {"end", params.integers(kEnd)},
                           {"stride", params.integers(kStrides)},
                           {"begin_mask", params.integers(kBeginMask)},
                           {"end_mask", params.integers(kEndMask)}};
  if (params.has(kSqueezeMask))
    parameters.push_back({"squeeze_mask", params.integers(kSqueezeMask)});
  return layer.run("slice_by_index", parameters);
}

// Fewer repeats than axes are for the last ones.
Value import_tile(const Layer& layer) {
  const Value x = layer.input();
  Shape repeats = layer.inputs.size() > 1 ? read_dims(layer.b, layer.indices(1))
                                          : Shape(layer.params.integers(kSizes));
  while (repeats.rank() < x.rank()) repeats = repeats.inserting(0, 1);
  return tile(layer.b, x, repeats);
}

Value broadcast_with(const Layer& layer, const Shape& target) {
  const Value x = layer.input();
  return layer.b.broadcast(x, broadcast_shapes(x.shape(), target));
}

void add_shape_layers(LayerTable& table) {
  table.add(985, "transpose", [](const Layer& layer) {
    return layer.run("transpose", {{"x", layer.input()}, {"perm", layer.params.integers(kAxis)}});
  });
  table.add(1065, "getShape",
            [](const Layer& layer) { return layer.b.dims(layer.input().value.shape()); });
  table.add(1100, "broadcastToLike",
            [](const Layer& layer) { return broadcast_with(layer, layer.input(1).value.shape()); });
  table.add(1105, "broadcastToStatic", [](const Layer& layer) {
    return broadcast_with(layer, layer.params.integers(kSizes));
  });
  table.add(1110, "broadcastToDynamic", [](const Layer& layer) {
    return broadcast_with(layer, read_dims(layer.b, layer.indices(1)));
  });
  table.add(1120, "squeeze", [](const Layer& layer) {
    enum { kAll = 2 };
    if (layer.params.flag(kAll)) return layer.run("squeeze", {{"x", layer.input()}});
    return layer.run("squeeze", {{"x", layer.input()}, {"axes", layer.params.integers(kAxis)}});
  });
  table.add(1125, "expandDims", [](const Layer& layer) {
    return unsqueeze(layer.b, layer.input(), layer.params.integers(kAxis));
  });
  table.add(1130, "flattenTo2D", [](const Layer& layer) {
    return layer.run("flatten2d", {{"x", layer.input()}, {"axis", layer.params.integer(kAxis)}});
  });
  table.add(1135, "reshapeLike", [](const Layer& layer) {
    return layer.b.reshape(layer.input(), layer.input(1).value.shape());
  });
  const auto reshape = [](const Layer& layer) {
    return layer.run("reshape", {{"x", layer.input()}, {"shape", layer.params.integers(kSizes)}});
  };
  table.add(1140, "reshapeStatic", reshape);
  table.add(1145, "reshapeDynamic", [](const Layer& layer) {
    return layer.run("reshape", {{"x", layer.input()}, {"shape", layer.indices(1)}});
  });
  table.add(1150, "rankPreservingReshape", reshape);
}

void add_constant_layers(LayerTable& table) {
  enum { kValue = 1, kFillShape };
  table.add(635, "rangeStatic", [](const Layer& layer) {
    enum { kEnd = 1, kStart, kStep };
    return layer.run("range_1d", {{"start", layer.params.real(kStart)},
                                  {"end", layer.params.real(kEnd)},
                                  {"step", layer.params.real(kStep)}});
  });
  table.add(1070, "loadConstantND", [](const Layer& layer) {
    enum { kData = 2 };
    return layer.weights(kData, layer.params.integers(kSizes));
  });
  table.add(1080, "fillLike", [](const Layer& layer) {
    return layer.b.full(layer.input().value.shape(), layer.params.real(kValue), DType::kF32);
  });
  table.add(1085, "fillStatic", [](const Layer& layer) {
    return layer.b.full(layer.params.integers(kFillShape), layer.params.real(kValue), DType::kF32);
  });
  table.add(1090, "fillDynamic", [](const Layer& layer) {
    return layer.b.full(read_dims(layer.b, layer.indices(0)), layer.params.real(kValue),
                        DType::kF32);
  });
}

auto gathering(const char* type) {
  return [=](const Layer& layer) {
    return layer.run(type, {{"x", layer.input()},
                            {"indices", layer.indices(1)},
                            {"axis", layer.params.integer(kAxis)}});
  };
}

auto triangular(bool upper) {
  return [=](const Layer& layer) {
    enum { kOffset = 1 };
    return triangle(layer.b, layer.input(), layer.b.dim(layer.params.integer(kOffset)), upper);
  };
}

void add_layout_layers(LayerTable& table) {
  table.add(920, "tile", import_tile);
  table.add(925, "stack", [](const Layer& layer) {
    return layer.run("stack", {{"values", layer.inputs}, {"axis", layer.params.integer(kAxis)}});
  });
  table.add(930, "gather", gathering("gather"));
  table.add(940, "gatherND", [](const Layer& layer) {
    return layer.b.add(GatherNd{}, layer.input().value, layer.indices(1));
  });
  table.add(952, "gatherAlongAxis", gathering("gather_along_axis"));
  table.add(960, "reverse", [](const Layer& layer) {
    const Ints flags = layer.params.integers(kAxis);
    Ints axes;
    for (int64_t axis = 0; axis < std::ssize(flags); ++axis) {
      if (flags[axis]) axes.push_back(axis);
    }
    return flip(layer.b, layer.input(), axes);
  });
  table[975] = {"splitND", [](const Layer& layer) {
                  enum { kPartSizes = 3 };
                  Parameters parameters = {{"x", layer.input()},
                                           {"axis", layer.params.integer(kAxis)}};
                  if (layer.params.has(kPartSizes)) {
                    parameters.push_back({"split_sizes", layer.params.integers(kPartSizes)});
                  }
                  return layer.run_all("split", parameters, layer.output_count);
                }};
  table.add(980, "concatND", [](const Layer& layer) {
    enum { kInterleave = 2 };
    return layer.run("concat", {{"values", layer.inputs},
                                {"axis", layer.params.integer(kAxis)},
                                {"interleave", layer.params.flag(kInterleave)}});
  });
  table.add(995, "sliceStatic", import_tensor_slice);
  table.add(1005, "slidingWindows", [](const Layer& layer) {
    enum { kSize = 2, kStep };
    return layer.run("sliding_windows", {{"x", layer.input()},
                                         {"axis", layer.params.integer(kAxis)},
                                         {"size", layer.params.integer(kSize)},
                                         {"stride", layer.params.integer(kStep)}});
  });
  table.add(1155, "constantPad", [](const Layer& layer) {
    enum { kValue = 1, kAmounts, kToSize };
    require(!layer.params.flag(kToSize), "Pippin does not read padding up to a size");
    const Parameter amounts = layer.inputs.size() > 1
                                  ? Parameter{"pad", layer.indices(1)}
                                  : Parameter{"pad", layer.params.integers(kAmounts)};
    return layer.run("pad",
                     {{"x", layer.input()}, amounts, {"constant_val", layer.params.real(kValue)}});
  });
  table.add(1315, "matrixBandPart", [](const Layer& layer) {
    enum { kLower = 1, kUpper };
    return layer.run("band_part", {{"x", layer.input()},
                                   {"lower", layer.params.integer(kLower)},
                                   {"upper", layer.params.integer(kUpper)}});
  });
  table.add(1320, "lowerTriangular", triangular(false));
  table.add(1325, "upperTriangular", triangular(true));
}

}  // namespace

void add_tensor_layers(LayerTable& table) {
  add_elementwise_layers(table);
  add_reduction_layers(table);
  add_shape_layers(table);
  add_constant_layers(table);
  add_layout_layers(table);
  table.add(150, "embedding", [](const Layer& layer) {
    enum { kHasBias = 10 };
    return layer.on_images([&](Value x) {
      return unsqueeze(layer.b, embed(layer, layer.b.reshape(x, {x.dim(0)}), kHasBias), {2, 3});
    });
  });
  table.add(1040, "embeddingND", [](const Layer& layer) {
    enum { kHasBias = 3 };
    return embed(layer, squeeze(layer.b, layer.input(), {-1}), kHasBias);
  });
  table.add(1045, "batchedMatmul", import_batched_matmul);
  table.add(1350, "layerNormalization", import_layer_norm);
}

}  // namespace pippin::coreml
