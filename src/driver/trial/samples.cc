#include "driver/trial/samples.h"

#include <algorithm>
#include <cstring>

#include "compiler/shapes.h"
#include "eval/peak.h"
#include "ir/cost.h"

namespace pippin {
namespace {

// Enough for a sentence or for a few strides of a picture, and quick to run.
constexpr int64_t kModestSize = 64;
constexpr double kMostSeededElements = 1 << 28;

// `source` cropped or repeated along each axis, which keeps the scale of its values.
Tensor tiled(const Tensor& source, const Ints& shape) {
  if (source.shape() == shape) return source;
  Tensor result = Tensor::empty(source.dtype(), shape);
  const Ints strides = dense_strides(source.shape());
  const int64_t width = size_of(source.dtype());
  for (int64_t to = 0; to < result.size(); ++to) {
    int64_t from = 0;
    int64_t rest = to;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      from += rest % shape[axis] % source.shape()[axis] * strides[axis];
    std::memcpy(result.mutable_bytes() + to * width, source.bytes() + from * width, width);
  }
  return result;
}

std::optional<Tensors> fitted(const Function& function, const Tensors& inputs,
                              const std::vector<Sizes>& allowed) {
  if (inputs.size() != function.inputs().size()) return std::nullopt;
  Bindings own;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = function.inputs()[i].value;
    if (inputs[i].size() == 0 || inputs[i].dtype() != input.dtype() ||
        !unify(input.shape(), inputs[i].shape(), own)) {
      return std::nullopt;
    }
  }
  const auto nearest = [&](const Sizes& sizes) {
    Bindings bindings;
    for (const auto& [symbol, min, max] : sizes)
      bindings[symbol] = std::clamp(own.contains(symbol) ? own.at(symbol).value() : min, min, max);
    return bindings;
  };
  if (std::ranges::any_of(allowed, [&](const Sizes& sizes) { return nearest(sizes) == own; }))
    return inputs;
  const Bindings sizes = nearest(allowed.front());
  Tensors resized;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape shape = function.inputs()[i].value.shape().substitute(sizes);
    if (estimate_elements(shape) > kMostSeededElements) return std::nullopt;
    resized.push_back(tiled(inputs[i], shape.to_ints()));
  }
  return resized;
}

bool is_batch(const Function& function, const std::string& symbol) {
  return std::ranges::any_of(function.inputs(), [&](const NamedValue& input) {
    const Shape& shape = input.value.shape();
    return shape.rank() > 1 && shape[0].is_symbol() && shape[0].name() == symbol;
  });
}

// A graph may take only some of the sizes in a range, so there are several to try.
std::vector<Bindings> seeded_sizes(const Function& function, const Sizes& sizes) {
  std::vector<Bindings> choices;
  for (const int64_t wanted : {kModestSize, 8 * kModestSize, Dim::kUnbounded, int64_t{1}}) {
    Bindings bindings;
    for (const auto& [symbol, min, max] : sizes) {
      const bool is_open = wanted == Dim::kUnbounded && max == Dim::kUnbounded;
      bindings[symbol] = std::clamp(is_open || is_batch(function, symbol) ? 1 : wanted, min, max);
    }
    if (std::ranges::find(choices, bindings) == choices.end()) choices.push_back(bindings);
  }
  return choices;
}

// Seeded floats run from 0 to 1, and a picture's pixels from 0 to 255 before they are normalised.
Tensor as_picture(const Tensor& seeded, const PictureOptions& picture) {
  const Tensor pixels = seeded.cast(DType::kF32).clone();
  for (float& value : pixels.mutable_data<float>())
    value = (255 * value - picture.mean[0]) / picture.std[0];
  return pixels.cast(seeded.dtype());
}

std::optional<Tensors> seeded(const LoadedModel& loaded, const Function& function,
                              const Bindings& sizes, const AppOptions& app) {
  std::vector<ShapeRequest> shapes;
  for (const auto& [name, input] : function.inputs()) {
    const Shape shape = input.shape().substitute(sizes);
    if (estimate_elements(shape) > kMostSeededElements) return std::nullopt;
    if (!input.shape().is_static()) shapes.push_back({name, shape.to_ints(), shape.to_ints()});
  }
  Notes ignored;
  Tensors inputs = seeded_inputs(loaded, function, shapes, ignored);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    if (std::ranges::count(app.images, function.inputs()[i].name) > 0 && is_float(input.dtype())) {
      input = as_picture(input, app.picture);
    } else if (is_integer(input.dtype()) && finite_peak(input) <= 1) {
      // Ones are a mask that hides nothing, and a length or a divisor that is valid.
      input = Tensor::full(input.dtype(), input.shape(), 1);
    }
  }
  return inputs;
}

}  // namespace

std::optional<Tensors> fit_to_compiled_sizes(const Function& function, const Tensors& inputs,
                                             const std::vector<ShapeRequest>& shapes) {
  return fitted(function, inputs, resolve_shapes(function, shapes));
}

bool offer_inputs(const LoadedModel& loaded, int function_index, const CompileRequest& request,
                  const std::function<bool(const InputSet&)>& take) {
  const Function& function = loaded.model().functions[function_index];
  const std::vector<Sizes> allowed = resolve_shapes(function, request.options.shapes);
  const auto offer = [&](std::string origin, const std::vector<Tensors>& samples) {
    InputSet set{std::move(origin)};
    for (const Tensors& sample : samples) {
      if (auto inputs = fitted(function, sample, allowed)) set.inputs.push_back(*std::move(inputs));
    }
    return !set.inputs.empty() && take(set);
  };
  if (function_index == 0 && offer(request.samples_origin, request.samples)) return true;

  std::vector<Tensors> carried;
  for (const TestCase& test : function.test_cases) carried.push_back(test.inputs);
  if (!loaded.example.empty()) carried.push_back(loaded.example);
  if (offer("the model's own example", carried)) return true;

  return std::ranges::any_of(seeded_sizes(function, allowed.front()), [&](const Bindings& sizes) {
    std::optional<Tensors> inputs = seeded(loaded, function, sizes, request.app);
    return inputs && take({"seeded inputs", {*std::move(inputs)}});
  });
}

}  // namespace pippin
