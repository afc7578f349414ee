// Softmax and the normalisations. Pippin's kernels keep statistics in f32 or wider, so no importer
// needs "stash_type".
#include "ir/ops/norm.h"

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

// Before opset 13, the softmax family ran over all the axes from `axis` on, taken as one.
void apply_along_axis(OnnxNode& n, Builder& b, Value (*function)(Builder&, Value, int)) {
  const Value x = n.input(0);
  if (n.opset() >= 13) return n.bind(0, function(b, x, n.axis("axis", -1, x)));
  const int axis = n.axis("axis", x.rank() > 1 ? 1 : 0, x);
  n.bind(0, b.reshape(function(b, flatten(b, x, axis), axis), x.shape()));
}

Value softmax(Builder& b, Value x, int axis) { return b.add(Softmax{.axis = axis}, x); }

Value log_softmax(Builder& b, Value x, int axis) {
  return b.add(Softmax{SoftmaxKind::kLogSoftmax, axis}, x);
}

Value hardmax(Builder& b, Value x, int axis) {
  const Term best{b, b.add(ArgReduce{ArgKind::kMax, axis, true}, x)};
  const Value positions = along_axis(b, iota(b, x.dim(axis)), axis, x.rank());
  return best.apply(BinaryKind::kEqual, positions).cast(x.dtype());
}

struct Moments {
  Term mean, variance;
};

Moments moments(Term x, const Ints& axes) {
  Builder& b = x.builder;
  const Term mean{b, reduce(b, ReduceKind::kMean, x, axes, true)};
  const Term centred = x - mean;
  return {mean, {b, reduce(b, ReduceKind::kMean, centred * centred, axes, true)}};
}

Value with_channels(OnnxNode& n) {
  const Value x = n.input(0);
  require(x.rank() >= 2, "it needs a batch axis and a channel axis, but got {}", x.type());
  return x;
}

void import_batch_norm(OnnxNode& n, Builder& b) {
  const Value x = with_channels(n);
  const float momentum = n.real("momentum", 0.9f);
  n.ignore("is_test");
  n.ignore("spatial");  // If 0, the parameters are not vectors, which is refused below.
  Value mean = n.input(3, 1), variance = n.input(4, 1);
  if (n.flag("training_mode")) {
    Ints axes = axis_range(0, x.rank());
    axes.erase(axes.begin() + 1);
    const Moments batch = moments(widen({b, x}), axes);
    const auto update = [&](int output, Value& statistic, Term current) {
      const Term running{b, statistic};
      statistic = b.reshape(current.cast(statistic.dtype()), {x.dim(1)});
      n.bind(output, running * momentum + Term{b, statistic} * (1 - momentum));
    };
    update(1, mean, batch.mean);
    update(2, variance, batch.variance);
  }
  const auto like_x = [&](Value parameter) { return b.cast(parameter, x.dtype()); };
  n.bind(0, batch_norm(b, x, like_x(n.input(1, 1)), like_x(n.input(2, 1)), like_x(mean),
                       like_x(variance), n.real("epsilon", 1e-5f)));
}

void import_layer_norm(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const int axis = n.axis("axis", -1, x);
  const float epsilon = n.real("epsilon", 1e-5f);
  const DType statistics = n.dtype("stash_type", DType::kF32);
  n.bind(0, layer_norm(b, x, axis, n.input(1), n.optional_input(2), epsilon));
  if (!n.is_used(1) && !n.is_used(2)) return;
  const Moments m = moments(widen({b, x}), axis_range(axis, x.rank()));
  n.bind(1, m.mean.cast(statistics));
  n.bind(2, (m.variance + epsilon).apply(UnaryKind::kRsqrt).cast(statistics));
}

void import_rms_norm(OnnxNode& n, Builder& b) {
  const Value scale = n.input(1), x = b.cast(n.input(0), scale.dtype());
  n.ignore("stash_type");
  n.bind(0, rms_norm(b, x, n.axis("axis", -1, x), scale, n.real("epsilon", 1e-5f)));
}

void import_group_norm(OnnxNode& n, Builder& b) {
  const Value x = with_channels(n);
  const int64_t groups = n.count("num_groups");
  n.ignore("stash_type");
  // Before opset 21, scale and bias were per group.
  const auto per_channel = [&](Value parameter) {
    if (n.opset() >= 21 || parameter.dim(0) != groups) return parameter;
    const Shape repeated = {groups, floor_div(x.dim(1), groups)};
    return flatten(b, b.broadcast(unsqueeze(b, parameter, {1}), repeated));
  };
  n.bind(0, group_norm(b, x, groups, per_channel(n.input(1, 1)), per_channel(n.input(2, 1)),
                       n.real("epsilon", 1e-5f)));
}

void import_lp_normalization(OnnxNode& n, Builder& b) {
  const Term x = widen({b, n.input(0)});
  const int64_t p = n.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2, but is {}", p);
  const Term sum{b, reduce(b, ReduceKind::kSum, p == 1 ? x.apply(UnaryKind::kAbs) : x * x,
                           {n.axis("axis", -1, x)}, true)};
  const Term norm = p == 1 ? sum : sum.apply(UnaryKind::kSqrt);
  const Term divisor = norm.apply(BinaryKind::kEqual, 0.0).select(norm.number(1), norm);
  n.bind(0, (x / divisor).cast(n.input(0).dtype()));
}

void import_mean_variance_normalization(OnnxNode& n, Builder& b) {
  const Term x = widen({b, n.input(0)});
  const int rank = x.value.rank();
  const Ints axes = n.has("axes") ? n.integers("axes", axis_range(0, rank)) : Ints{0, 2, 3};
  const Moments m = moments(x, normalize_axes(axes, rank));
  const Term divisor = m.variance.apply(UnaryKind::kSqrt) + n.real("epsilon", 1e-9f);
  n.bind(0, ((x - m.mean) / divisor).cast(n.input(0).dtype()));
}

void bind_negative_log_likelihood(OnnxNode& n, Builder& b, Value log_probabilities) {
  const Term given = Term{b, n.input(1, log_probabilities.rank() - 1)}.cast(DType::kI64);
  const Term counted = n.has("ignore_index")
                           ? given.apply(BinaryKind::kNotEqual, b.dim(n.integer("ignore_index")))
                           : Term{b, b.full(given.value.shape(), 1, DType::kBool)};
  const Value target = counted.select(given, given.number(0));
  const Value picked = b.add(GatherElements{1}, log_probabilities, unsqueeze(b, target, {1}));
  const Term losses = -Term{b, squeeze(b, picked, {1})};
  const Value class_weights = n.optional_input(2);
  const Value weights = class_weights ? b.add(Gather{}, class_weights, target) : losses.number(1);
  const auto masked = [&](Value v) { return counted.select(v, losses.number(0)); };
  const auto total = [&](Value v) {
    return Term{b, reduce(b, ReduceKind::kSum, masked(v), axis_range(0, target.rank()), false)};
  };
  switch (n.choice("reduction", {"mean", "sum", "none"})) {
    case 0: return n.bind(0, total(losses * weights) / total(weights));
    case 1: return n.bind(0, total(losses * weights));
    default: return n.bind(0, masked(losses * weights));
  }
}

}  // namespace

void add_norm_importers(ImporterTable& table) {
  table.add("Softmax", [](OnnxNode& n, Builder& b) { apply_along_axis(n, b, softmax); });
  table.add("LogSoftmax", [](OnnxNode& n, Builder& b) { apply_along_axis(n, b, log_softmax); });
  table.add("Hardmax", [](OnnxNode& n, Builder& b) { apply_along_axis(n, b, hardmax); });
  table.add("BatchNormalization", import_batch_norm);
  table.add("LayerNormalization", import_layer_norm);
  table.add("RMSNormalization", import_rms_norm);
  table.add("SimplifiedLayerNormalization", import_rms_norm);  // ONNX Runtime's older name for it.
  table.add("GroupNormalization", import_group_norm);
  table.add("LpNormalization", import_lp_normalization);
  table.add("MeanVarianceNormalization", import_mean_variance_normalization);
  table.add("InstanceNormalization", [](OnnxNode& n, Builder& b) {
    n.bind(0, instance_norm(b, with_channels(n), n.input(1, 1), n.input(2, 1),
                            n.real("epsilon", 1e-5f)));
  });
  table.add("LRN", [](OnnxNode& n, Builder& b) {
    n.bind(0, local_response_norm(b, with_channels(n), n.count("size"), n.real("alpha", 1e-4f),
                                  n.real("beta", 0.75f), n.real("bias", 1), false));
  });
  table.add("NegativeLogLikelihoodLoss",
            [](OnnxNode& n, Builder& b) { bind_negative_log_likelihood(n, b, with_channels(n)); });
  table.add("SoftmaxCrossEntropyLoss", [](OnnxNode& n, Builder& b) {
    const Value log_probabilities = log_softmax(b, with_channels(n), 1);
    bind_negative_log_likelihood(n, b, log_probabilities);
    n.bind(1, log_probabilities);
  });
}

}  // namespace pippin::onnx
