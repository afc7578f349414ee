// Ranks and sizes: Core ML's limits, and whether common ops declare the results that they give.
#include <algorithm>

#include "base/format.h"
#include "mil/literal.h"
#include "mil/rules/rule.h"
#include "mil/rules/window.h"

namespace pippin::mil::rules {
namespace {

constexpr int kMaxDeviceRank = 5;
constexpr int64_t kMaxTextureSize = 16384;

bool differ(int64_t a, int64_t b) { return a != b && a != kUnknownSize && b != kUnknownSize; }

// The complaint if the step does not declare a result of this shape and type.
std::string expect_result(const Step& step, const Ints& shape, DType dtype) {
  const Value& result = step.result();
  if (!result.is_tensor() || !step.faults.empty()) return {};
  if (result.is(dtype) && !shapes_differ(result.type.shape, shape)) return {};
  return format_text("it declares {}, but its operands give {}", result.type,
                     Type{.dtype = dtype, .shape = shape});
}

std::optional<Ints> broadcast(Ints a, Ints b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != 1 && b[i] != 1 && differ(a[i], b[i])) return std::nullopt;
    if (a[i] == 1 || (a[i] == kUnknownSize && b[i] != 1)) a[i] = b[i];
  }
  return a;
}

std::string like_input(const Step& step) {
  const Value& x = step["x"];
  if (!x.is_tensor()) return {};
  const DType dtype = find_dtype(step["dtype"].text()).value_or(x.type.dtype);
  return expect_result(step, x.type.shape, dtype);
}

std::string elementwise(const Step& step) {
  const Value &x = step["x"], &y = step["y"];
  if (!x.is_tensor() || !y.is_tensor()) return {};
  const std::optional<Ints> shape = broadcast(x.type.shape, y.type.shape);
  if (!shape) return format_text("{} and {} do not broadcast", x.type, y.type);
  const bool compares = step.is_any_of("equal not_equal greater greater_equal less less_equal");
  return expect_result(step, *shape, compares ? DType::kBool : x.type.dtype);
}

std::string constant(const Step& step) {
  const Value& value = step["val"];
  return value.is_tensor() ? expect_result(step, value.type.shape, value.type.dtype) : "";
}

std::string reshape(const Step& step) {
  const Value &x = step["x"], &result = step.result();
  if (!x.is_tensor() || !result.is_tensor()) return {};
  if (x.is_static() && result.is_static() && x.element_count() != result.element_count()) {
    return format_text("{} cannot become {}", x.type, result.type);
  }
  Ints shape = step["shape"].ints();
  for (int64_t& size : shape) size = size > 0 ? size : kUnknownSize;
  return shape.empty() ? "" : expect_result(step, shape, x.type.dtype);
}

std::string transpose(const Step& step) {
  const Value& x = step["x"];
  Ints perm = step["perm"].ints();
  if (perm.empty() || !x.is_tensor()) return {};
  for (int64_t& axis : perm) axis += axis < 0 ? x.rank() : 0;
  if (perm.size() != x.rank() || !is_permutation(perm)) {
    return format_text("{} does not permute the axes of {}", perm, x.type);
  }
  return expect_result(step, permuted(x.type.shape, perm), x.type.dtype);
}

std::string concat(const Step& step) {
  const Value& first = step["values"];
  int64_t axis = step["axis"].int_at(0, first.rank());
  axis += axis < 0 ? first.rank() : 0;
  if (axis < 0 || axis >= first.rank() || !step.faults.empty()) return {};
  Ints shape = first.type.shape;
  shape[axis] = kUnknownSize;
  uint64_t total = 0;
  bool known = true;
  for (const Value* part : step.operands.at("values")) {
    if (shapes_differ(part->type.shape, shape)) {
      return format_text("{} and {} cannot be joined on axis {}", first.type, part->type, axis);
    }
    known = known && part->dim(axis) != kUnknownSize;
    total += part->dim(axis);
  }
  if (known) shape[axis] = static_cast<int64_t>(total);
  return expect_result(step, shape, first.type.dtype);
}

std::string product(const Step& step) {
  const bool linear = step.op.type == "linear";
  const Value &x = step["x"], &y = step[linear ? "weight" : "y"];
  if (x.rank() < 2 || y.rank() < 2) return {};
  const int x_inner = step["transpose_x"].int_at(0, 0) ? -2 : -1;
  const int y_inner = linear || step["transpose_y"].int_at(0, 0) ? -1 : -2;
  const auto batch = [](const Value& v) {
    return Ints(v.type.shape.begin(), v.type.shape.end() - 2);
  };
  std::optional<Ints> shape = broadcast(batch(x), batch(y));
  if (!shape || differ(x.dim(x_inner), y.dim(y_inner))) {
    return format_text("{} cannot be multiplied by {}", x.type, y.type);
  }
  shape->push_back(x.dim(x_inner == -1 ? -2 : -1));
  shape->push_back(y.dim(y_inner == -1 ? -2 : -1));
  return expect_result(step, *shape, step.result().type.dtype);
}

std::string window(const Step& step) {
  const Value &x = step["x"], &weight = step["weight"];
  if (x.rank() < 3) return {};
  Ints shape(x.rank(), kUnknownSize);
  shape[0] = x.dim(0);
  shape[1] = step.has("weight") ? weight.dim(0) : x.dim(1);
  const int64_t groups = step["groups"].int_at(0, 1);
  if (weight.is_tensor() &&
      (weight.rank() != x.rank() || groups < 1 ||
       (x.dim(1) > 0 && (x.dim(1) % groups != 0 || differ(x.dim(1) / groups, weight.dim(1)))))) {
    return format_text("the weight {} with {} does not fit the input {}", weight.type,
                       count_of(groups, "group"), x.type);
  }
  if (!step["ceil_mode"].int_at(0, 0)) {
    const std::vector<WindowAxis> axes = window_axes(step);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].travel() < 0)
        return format_text("its window is larger than the input {}", x.type);
      shape[i + 2] = axes[i].outputs();
    }
  }
  return expect_result(step, shape, x.type.dtype);
}

std::string rank_too_high(const Step& step) {
  for (const Value* result : step.results) {
    // The tables and scales of a compressed weight are exempt.
    if (step.is_constant() && std::ranges::all_of(result->users, &Step::is_constant)) continue;
    if (result->rank() > kMaxDeviceRank) {
      return format_text("its result {} has rank {}, and Core ML's limit is {}", result->type,
                         result->rank(), kMaxDeviceRank);
    }
  }
  return {};
}

void input_rank_too_high(const Subject& subject, Causes& causes) {
  for (const NamedType& input : subject.function.inputs) {
    if (input.type.shape.size() <= kMaxDeviceRank) continue;
    causes.push_back(
        {format_text("it is {}, and Core ML's limit is rank {}", input.type, kMaxDeviceRank),
         input.name, "input"});
  }
}

std::string empty_result(const Step& step) {
  for (const Value* result : step.results) {
    if (result->is_tensor() && !result->is_constant && contains(result->type.shape, 0)) {
      return format_text("its result {} is empty, which makes the call fail", result->type);
    }
  }
  return {};
}

std::string may_be_empty(const Step& step) {
  if (step.result().is_constant) return {};
  return "its result is empty when no element is set, and the call then fails";
}

std::string reshape_with_zero(const Step& step) {
  const Ints shape = step["shape"].ints();
  if (!contains(shape, 0)) return {};
  return format_text("its shape {} has a 0, which Core ML may not read as \"keep this size\"",
                     shape);
}

std::string too_wide(const Step& step) {
  for (int axis = 2; axis < step["x"].rank(); ++axis) {
    if (step["x"].dim(axis) <= kMaxTextureSize) continue;
    return format_text("its input {} is over {} on axis {}, which has failed to load on the GPU",
                       step["x"].type, kMaxTextureSize, axis);
  }
  return {};
}

std::string too_heavy(const Step& step) {
  const Value& weight = step.result();
  const int bits =
      weight.type.packed_bits ? weight.type.packed_bits : 8 * size_of(weight.type.dtype);
  if (weight.element_count() * bits / 8 < 0x1p31) return {};
  return format_text("the weight {} takes 2 GiB or more, which has failed to load", weight.type);
}

constexpr Rule declares(std::string (*check)(const Step&), std::string_view op_types) {
  return {.id = "type-mismatch",
          .on_step = check,
          .op_types = op_types,
          .fix = "convert the model again; its writer inferred a wrong type"};
}

constexpr std::string_view kMergeAxes =
    "`pippin compile` merges the axes that move together; or reshape to rank 5 in the model";

constexpr Rule kShapesRules[] = {
    declares(like_input,
             "abs acos asin atan atanh batch_norm cast ceil clamped_relu clip cos cosh cumsum elu "
             "erf exp exp2 floor gelu identity instance_norm inverse l2_norm layer_norm leaky_relu "
             "linear_activation local_response_norm log logical_not prelu relu relu6 reverse round "
             "rsqrt scaled_tanh sigmoid sigmoid_hard sign silu sin sinh slice_update softmax "
             "softplus softsign sqrt square tan tanh threshold thresholded_relu"),
    declares(elementwise,
             "add equal floor_div greater greater_equal less less_equal logical_and logical_or "
             "logical_xor maximum minimum mod mul not_equal pow real_div sub"),
    declares(constant, "const"),
    declares(reshape, "reshape"),
    declares(transpose, "transpose"),
    declares(concat, "concat"),
    declares(product, "linear matmul"),
    declares(window, "conv avg_pool l2_pool max_pool"),
    {.id = "rank-above-5",
     .on_step = rank_too_high,
     .fix = kMergeAxes,
     .source = "microsoft/onnxruntime#14212"},
    {.id = "rank-above-5", .on_function = input_rank_too_high, .fix = kMergeAxes},
    {.id = "empty-tensor",
     .on_step = empty_result,
     .fix = "`pippin compile` folds empty tensors away",
     .source = "apple/coremltools#2516"},
    {.id = "empty-tensor",
     .severity = Severity::kWarning,
     .on_step = may_be_empty,
     .op_types = "non_zero",
     .fix = "use a mask of fixed size, or a .pippin program, which runs this on the CPU",
     .source = "microsoft/onnxruntime#20372"},
    {.id = "reshape-zero",
     .severity = Severity::kWarning,
     .on_step = reshape_with_zero,
     .op_types = "reshape",
     .fix = "write the size out, as `pippin compile` does",
     .source = "microsoft/onnxruntime#24594"},
    {.id = "dim-over-16384",
     .severity = Severity::kWarning,
     .on_step = too_wide,
     .op_types = "conv conv_transpose",
     .fix = "feed shorter pieces, or load the model for the CPU only",
     .source = "apple/coremltools#1003"},
    {.id = "weights-over-2gib",
     .severity = Severity::kWarning,
     .on_step = too_heavy,
     .op_types = "const",
     .fix = "compress the weight, or split the layer or the model",
     .source = "apple/coremltools#1807"},
};

}  // namespace

bool shapes_differ(const Ints& a, const Ints& b) {
  return !std::ranges::equal(a, b, [](int64_t x, int64_t y) { return !differ(x, y); });
}

std::span<const Rule> shape_rules() { return kShapesRules; }

}  // namespace pippin::mil::rules
