// Operators that copy elements into a new arrangement.
#include <algorithm>

#include "frontends/torch/aten/common.h"

namespace pippin::torch {
namespace {

Operand clone(Call& c) {
  const DType own = c["self"].dtype();
  return cast_keeping_codes(c.b, c.value("self", own), c.dtype_or(own));
}

Operand copy(Call& c) {
  const Variable& x = c.variable("self");
  Value source = c.value("src", x.dtype());
  if (const int extra = source.rank() - x.rank(); extra > 0) {
    source = c.b.reshape(source, source.shape().from(extra));
  }
  return c.b.broadcast(source, x.shape());
}

template <Variable (*kView)(Call&, const Variable&)>
Operand scatter_into_view(Call& c) {
  const Variable result(c.tensor("self"));
  kView(c, result).write(c.b, c.tensor("src"));
  return result.read(c.b);
}

Operand cat(Call& c) {
  Values parts = promoted_tensors(c, "tensors");
  const Value first = parts.front();
  // PyTorch lets an empty vector stand beside tensors of any rank.
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return first;
  return c.b.add(Concat{c.axis("dim", parts.front().rank())}, parts);
}

Operand stack_tensors(Call& c) {
  const Values parts = promoted_tensors(c, "tensors");
  return stack(c.b, parts, c.axis("dim", parts.front().rank() + 1));
}

Operand flip_axes(Call& c) {
  const Value x = c.tensor("self");
  return flip(c.b, x, c.axes("dims", x.rank()));
}

Shape with_leading_ones(const Shape& shape, int rank) {
  return concat(Shape(std::max(rank - shape.rank(), 0), 1), shape);
}

Operand repeat(Call& c) {
  const Value x = c.tensor("self");
  const Shape repeats = with_leading_ones(c.dims(c.has("dims") ? "dims" : "repeats"), x.rank());
  return tile(c.b, c.b.reshape(x, with_leading_ones(x.shape(), repeats.rank())), repeats);
}

Value roll_axis(Builder& b, Value x, int axis, const Dim& shift) {
  const Dim extent = x.dim(axis);
  const Dim tail = extent == 0 ? 0 : floor_mod(shift, extent);
  if (tail == 0) return x;
  const Values parts = split(b, x, axis, {extent - tail, tail});
  return b.add(Concat{axis}, parts[1], parts[0]);
}

Operand roll(Call& c) {
  Value x = c.tensor("self");
  const Shape shape = x.shape();
  const Shape shifts = c.dims("shifts");
  Ints axes = c.ints("dims");
  if (axes.empty() || x.rank() == 0) {
    x = c.b.reshape(x, Shape{shape.element_count()});
    axes = {0};
  }
  require(shifts.size() == axes.size(), "shifts {} do not match dims {}", shifts, axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    x = roll_axis(c.b, x, normalize_axis(axes[i], x.rank()), shifts[i]);
  }
  return c.b.reshape(x, shape);
}

// `amounts` holds a pair for each axis, the last axis first.
Value pad_last_axes(Call& c, const Shape& amounts, PadMode mode) {
  const Value x = c.tensor("self");
  require(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * x.rank(), "cannot pad {} by {}",
          x.shape(), amounts);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (int i = 0; i < amounts.rank(); ++i) {
    (i % 2 == 0 ? before : after)[x.rank() - 1 - i / 2] = amounts[i];
  }
  const Value value = c.has("value") ? c.value("value", x.dtype()).value : Value{};
  if (mode != PadMode::kWrap) return pad(c.b, x, before, after, mode, value);
  // Only this mode crops first, and so repeats what is left.
  const auto part = [](Shape sides, Dim (*choose)(const Dim&, const Dim&)) {
    for (Dim& side : sides) side = choose(side, 0);
    return sides;
  };
  const Value cropped = pad(c.b, x, part(before, min), part(after, min));
  return pad(c.b, cropped, part(before, max), part(after, max), mode);
}

Operand pad_any(Call& c) {
  const std::string mode = c.has("mode") ? c["mode"].as_text() : "constant";
  const Shape amounts = c.dims("pad");
  if (mode == "reflect") return pad_last_axes(c, amounts, PadMode::kReflect);
  if (mode == "replicate") return pad_last_axes(c, amounts, PadMode::kEdge);
  if (mode == "circular") return pad_last_axes(c, amounts, PadMode::kWrap);
  require(mode == "constant", "there is no padding mode {}", quote(mode));
  return pad_last_axes(c, amounts, PadMode::kConstant);
}

template <PadMode kMode>
Operand pad_with(Call& c) {
  return pad_last_axes(c, c.dims("padding"), kMode);
}

template <Value (*kShuffle)(Builder&, Value, int64_t, bool)>
Operand shuffle_pixels(Call& c) {
  const Value x = c.tensor("self");
  require(x.rank() >= 3, "the input is {}, but needs channels, height and width", x.shape());
  const Shape batch = x.shape().before(x.rank() - 3);
  const Shape images = x.shape().from(batch.rank()).inserting(0, batch.element_count());
  const int64_t block = c.integer(c.has("upscale_factor") ? "upscale_factor" : "downscale_factor");
  const Value y = kShuffle(c.b, c.b.reshape(x, images), block, true);
  return c.b.reshape(y, concat(batch, y.shape().from(1)));
}

Operand channel_shuffle(Call& c) {
  const Value x = c.tensor("self");
  const int64_t groups = c.integer("groups");
  require(x.rank() >= 2 && groups > 0, "cannot shuffle {} in {} groups", x.shape(), groups);
  const Shape grouped = {x.dim(0), groups, floor_div(x.dim(1), groups),
                         x.shape().from(2).element_count()};
  return c.b.reshape(swap_axes(c.b, c.b.reshape(x, grouped), 1, 2), x.shape());
}

template <bool kUpper>
Operand triangular(Call& c) {
  return triangle(c.b, c.tensor("self"), c.value("diagonal", DType::kI64), kUpper);
}

Operand resize(Call& c) {
  const Value x = c.tensor("self");
  const Shape shape = c.dims("size");
  const Dim count = x.shape().element_count();
  const Value flat = c.b.reshape(x, Shape{count});
  return c.b.reshape(pad(c.b, flat, Shape{0}, Shape{shape.element_count() - count}), shape);
}

constexpr Importer kLayoutImporters[] = {
    {"clone", "self", clone},
    {"_to_copy dim_order_ops::_to_dim_order_copy dim_order_ops::_clone_dim_order", "self, dtype",
     clone},
    {"copy", "self, src", copy},
    {"slice_scatter", "self, src, dim=0, start, end, step=1", scatter_into_view<slice_view>},
    {"select_scatter", "self, src, dim, index", scatter_into_view<select_view>},
    {"diagonal_scatter", "self, src, offset=0, dim1=0, dim2=1", scatter_into_view<diagonal_view>},
    {"cat concat concatenate", "tensors, dim=0", cat},
    {"stack", "tensors, dim=0", stack_tensors},
    {"flip", "self, dims", flip_axes},
    {"repeat", "self, repeats", repeat},
    {"tile", "self, dims", repeat},
    {"roll", "self, shifts, dims", roll},
    {"pad", "self, pad, mode='constant', value", pad_any},
    {"constant_pad_nd", "self, pad, value=0", pad_any},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", "self, padding",
     pad_with<PadMode::kReflect>},
    {"replication_pad1d replication_pad2d replication_pad3d", "self, padding",
     pad_with<PadMode::kEdge>},
    {"pixel_shuffle", "self, upscale_factor", shuffle_pixels<depth_to_space>},
    {"pixel_unshuffle", "self, downscale_factor", shuffle_pixels<space_to_depth>},
    {"channel_shuffle", "self, groups", channel_shuffle},
    {"triu", "self, diagonal=0", triangular<true>},
    {"tril", "self, diagonal=0", triangular<false>},
    {"resize resize_", "self, size", resize},
};

}  // namespace

Importers layout_importers() { return kLayoutImporters; }

}  // namespace pippin::torch
