#include "frontends/onnx/ops/operands.h"

#include "ir/ops/core.h"
#include "ir/ops/index.h"

namespace pippin::onnx {

std::optional<Ints> known_ints(Value values) {
  if (const Tensor* constant = values.constant(); constant && is_integer(values.dtype())) {
    return constant->to_ints();
  }
  const std::optional<Shape> dims = known_dims(values);
  return dims && dims->is_static() ? std::optional(dims->to_ints()) : std::nullopt;
}

Data as_data(const Values& values) {
  Data data;
  for (const Value value : values) data.push_back({value});
  return data;
}

int64_t static_size(const Dim& size, std::string_view what) {
  require(size.is_static(),
          "{} must be fixed, but is {}\n  help: export the model with that size static", what,
          size);
  return size.value();
}

int list_length(Value list, std::string_view what) {
  const int64_t length =
      static_size(list.shape().element_count(), format_text("the length of {}", what));
  require(length <= 2 * kMaxRank, "{} has {} entries, but a tensor has at most {} axes", what,
          length, kMaxRank);
  return static_cast<int>(length);
}

std::vector<std::optional<Dim>> known_elements(Value list) {
  const int length = list_length(list, "the list of sizes");
  const bool concatenated = list.rank() == 1 && list.producer().as<Concat>();
  std::vector<std::optional<Dim>> elements;
  for (const Value part : concatenated ? list.producer().inputs() : Values{list}) {
    if (const std::optional<Shape> dims = known_dims(part)) {
      elements.insert(elements.end(), dims->begin(), dims->end());
    } else {
      elements.resize(elements.size() + part.shape().element_count().value());
    }
  }
  PIPPIN_CHECK(std::ssize(elements) == length);
  return elements;
}

Shape read_sizes(Builder& b, Value list, int64_t min) {
  const Value flat = as_list(b, list);
  Shape sizes;
  for (const std::optional<Dim>& known : known_elements(flat)) {
    sizes.push_back(known ? *known : read_size(b, take(b, flat, 0, sizes.rank()), min));
    require(sizes.back().upper_bound() >= min, "the size {} must be at least {}", sizes.back(),
            min);
  }
  return sizes;
}

Dim read_size(Builder& b, Value single, int64_t min) {
  const Dim size = read_dims(b, as_scalar(b, single).cast(DType::kI64), min)[0];
  require(size.upper_bound() >= min, "the size {} must be at least {}", size, min);
  return size;
}

Term as_scalar(Builder& b, Value single) {
  require(may_equal(single.shape().element_count(), 1), "a single value is needed, but got {}",
          single.type());
  return {b, b.reshape(single, {})};
}

Term as_list(Builder& b, Value values) {
  return Term{b, b.reshape(values, {values.shape().element_count()})}.cast(DType::kI64);
}

Term size_as(Builder& b, const Dim& size, DType dtype) { return Term{b, b.dim(size)}.cast(dtype); }

Term clamp(Term x, Value low, Value high) {
  return x.apply(BinaryKind::kMax, low).apply(BinaryKind::kMin, high);
}

Term add_if_present(Term x, Value addend) { return addend ? x + addend : x; }

Value concatenate(Builder& b, const Values& parts, int axis) {
  const int normalized = normalize_axis(axis, parts.front().rank());
  return parts.size() == 1 ? parts.front() : b.add(Concat{normalized}, parts);
}

Ints normalize_axes(const Ints& axes, int rank) {
  Ints normalized;
  for (const int64_t axis : axes) {
    const int position = normalize_axis(axis, rank);
    require(!contains(normalized, position), "axes {} name axis {} twice", to_string(axes),
            position);
    normalized.push_back(position);
  }
  return normalized;
}

Term axis_mask(Builder& b, Value axes, int rank) {
  const Value marks = b.full({axes.shape().element_count()}, 1, DType::kI64);
  return Term{b, spread_over_axes(b, marks, axes, b.full({rank}, 0, DType::kI64))} > 0;
}

Value spread_over_axes(Builder& b, Value values, Value axes, Value defaults) {
  const Value list = axes ? as_list(b, axes) : defaults;
  require(may_equal(values.shape(), list.shape()), "it needs one value for each of {} axes, not {}",
          list.dim(0), values.type());
  if (!axes) return b.reshape(values, defaults.shape());
  const std::optional<Ints> known = known_ints(list);
  if (!known) return b.add(ScatterElements{}, defaults, list, values);
  // Built from pieces, so that the axes left alone keep sizes that are known.
  const int rank = list_length(defaults, "the shape");
  Values entries = split(b, defaults, 0, Shape(rank, Dim(1)));
  const Ints positions = normalize_axes(*known, rank);
  for (int i = 0; i < std::ssize(positions); ++i) {
    entries[positions[i]] = slice_axis(b, values, 0, {i, 1});
  }
  return concatenate(b, entries, 0);
}

Value drop_masked(Builder& b, Value list, Value mask, int count) {
  const TopK first_unmasked{.k = count, .largest = false};
  return b.add(Gather{}, list, b.add_results(first_unmasked, {b.cast(mask, DType::kI64)})[1]);
}

Value isolate_axis(Builder& b, Value x, Value axis) {
  const Term positions = iota(b, x.rank());
  const Value chosen = b.add(Gather{}, positions.value, as_scalar(b, axis).value);
  const auto size_where = [&](Term mask) {
    const Value factors = mask.select(b.dims(x.shape()), positions.number(1));
    return read_size(b, reduce(b, ReduceKind::kProd, factors, {0}, false));
  };
  return b.reshape(
      x, {size_where(positions < chosen), size_where(positions.apply(BinaryKind::kEqual, chosen)),
          size_where(positions > chosen)});
}

void require_at_run_time(Builder& b, Value condition, std::string message) {
  const std::optional<double> known = uniform_value(condition);
  require(known != 0.0, "{}", message);
  if (!known) b.add_results(Assert{std::move(message)}, {condition});
}

}  // namespace pippin::onnx
