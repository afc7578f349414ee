// Operations that make tensors or move their elements.
#include "ir/ops/layout.h"

#include <algorithm>
#include <cmath>

#include "frontends/coreml/call.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"

namespace pippin::coreml {
namespace {

using mil::Opset;

// What a 0 in a reshape's target stands for: the input's size on the same axis, counted from the
// end. Before CoreML7 the ranks had to be equal.
Shape sizes_for_zeros(Value x, int rank) {
  Shape sizes(rank, Dim(1));
  for (int back = 1; back <= std::min(rank, x.rank()); ++back) sizes[rank - back] = x.dim(-back);
  return sizes;
}

// A target that depends on data has its 0s and its -1 resolved when it is known.
Shape resolve_at_run_time(Builder& b, Value x, Value target, const Shape& for_zeros) {
  const Term given = Term{b, target}.cast(DType::kI64);
  const Term sizes = given.apply(BinaryKind::kEqual, 0).select(b.dims(for_zeros), given);
  const Term others = -Term{b, reduce(b, ReduceKind::kProd, sizes, {0}, false)};
  const Term rest = Term{b, b.dim(x.shape().element_count())} / others.apply(BinaryKind::kMax, 1);
  return read_dims(b, (sizes < 0).select(rest, sizes));
}

void import_reshape(Call& call, Builder& b) {
  const Value x = call.input("x"), target = call.input("shape");
  require(is_integer(target.dtype()) && target.rank() == 1 && target.dim(0).is_static() &&
              target.dim(0).value() <= kMaxRank,
          "'shape' must be a short vector of integers with a fixed length, not {}", target.type());
  const Shape for_zeros = sizes_for_zeros(x, static_cast<int>(target.dim(0).value()));
  std::optional<Shape> shape = known_dims(target);
  if (!shape) return call.bind(b.reshape(x, resolve_at_run_time(b, x, target, for_zeros)));
  for (int axis = 0; axis < shape->rank(); ++axis) {
    if ((*shape)[axis] != 0) continue;
    require(call.since(Opset::kCoreML7) || shape->rank() == x.rank(),
            "before CoreML7 a 0 in the shape {} needs the rank of x, which is {}", *shape,
            x.type());
    (*shape)[axis] = for_zeros[axis];
  }
  call.bind(reshape_inferring(b, x, *shape));
}

void import_reshape_like(Call& call, Builder& b) {
  const Values references = call.inputs("ref_tensors");
  const auto item = [&](const std::string& name, size_t index) {
    const Values items = call.inputs(name);
    require(items.size() == references.size() && uniform_value(items[index]),
            "'{}' needs one constant for each reference tensor", name);
    return items[index].constant()->to_ints()[0];
  };
  Shape shape;
  for (size_t i = 0; i < references.size(); ++i) {
    const Dim end = item("ends", i);
    const SliceRange axes = clamp_slice(references[i].rank(), item("begins", i),
                                        item("end_masks", i) ? std::nullopt : std::optional(end));
    for (int64_t axis = 0; axis < axes.size.value(); ++axis) {
      shape.push_back(references[i].shape()[axes.start.value() + axis]);
    }
  }
  call.bind(b.reshape(call.input("x"), shape));
}

// As in PyTorch, a listed axis of another size stays. An open one goes if the declared rank says
// so.
void import_squeeze(Call& call, Builder& b) {
  const Value x = call.input("x");
  Ints units, open;
  for (const int64_t listed : call.has("axes") ? call.integers("axes") : axis_range(0, x.rank())) {
    const int axis = normalize_axis(listed, x.rank());
    if (x.dim(axis) == 1) units.push_back(axis);
    if (!x.dim(axis).is_static()) open.push_back(axis);
  }
  const auto& outputs = call.op().outputs;
  const bool declared = !outputs.empty() && outputs[0].type.kind == mil::Type::Kind::kTensor;
  if (declared ? outputs[0].type.shape.size() + units.size() < x.shape().size()
               : call.has("axes")) {
    units.insert(units.end(), open.begin(), open.end());
  }
  call.bind(units.empty() ? x : squeeze(b, x, units));
}

Shape per_axis(Call& call, const std::string& name, Value x, int64_t min) {
  Shape values = call.sizes(name, min);
  require(values.rank() == x.rank(), "'{}' has {}, but x is {}", name,
          count_of(values.rank(), "value"), x.type());
  return values;
}

// A position that may count from the end, without clamping.
Dim from_start(const Dim& index, const Dim& extent) {
  return index + extent * min(max(0 - index, 0), 1);
}

struct IndexedSlice {
  Slice slice;
  Ints squeezed;
};

IndexedSlice read_slice(Call& call, Value x) {
  const Shape begin = per_axis(call, "begin", x, INT32_MIN);
  const Shape end = per_axis(call, "end", x, INT32_MIN);
  const Ints strides = call.integers("stride", x.rank(), 1);
  const Ints open_begin = call.integers("begin_mask", x.rank(), 0);
  const Ints open_end = call.integers("end_mask", x.rank(), 0);
  const Ints squeeze = call.integers("squeeze_mask", x.rank(), 0);
  IndexedSlice result{whole_slice(x.shape())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    SliceRange range{.size = 1};
    if (squeeze[axis]) {
      if (!open_begin[axis]) range.start = from_start(begin[axis], x.dim(axis));
      result.squeezed.push_back(axis);
    } else {
      require(strides[axis] != 0, "the stride of axis {} is 0", axis);
      range = clamp_slice(x.dim(axis), open_begin[axis] ? std::nullopt : std::optional(begin[axis]),
                          open_end[axis] ? std::nullopt : std::optional(end[axis]), strides[axis]);
    }
    result.slice.starts[axis] = range.start;
    result.slice.sizes[axis] = range.size;
    result.slice.steps[axis] = range.step;
  }
  return result;
}

void import_slice_by_size(Call& call, Builder& b) {
  const Value x = call.input("x");
  const Shape begin = per_axis(call, "begin", x, INT32_MIN);
  const Shape sizes = per_axis(call, "size", x, -1);
  Slice slice = whole_slice(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    slice.starts[axis] = from_start(begin[axis], x.dim(axis));
    const Dim rest = x.dim(axis) - slice.starts[axis];
    slice.sizes[axis] = from_start(sizes[axis], rest + 1);  // -1 is all that is left.
  }
  call.bind(b.add(slice, x));
}

void import_slice_update(Call& call, Builder& b) {
  const Value x = call.input("x");
  const auto [slice, squeezed] = read_slice(call, x);
  const Value update = unsqueeze(b, call.input("update"), squeezed);
  require(may_equal(update.shape(), slice.sizes), "the update is {}, but the slice has shape {}",
          update.type(), slice.sizes);
  call.bind(b.add(SliceUpdate{slice.starts, slice.steps}, x, update));
}

void import_concat(Call& call, Builder& b) {
  const Values parts = call.inputs("values");
  const int axis = call.axis("axis", std::max(parts[0].rank(), 1));
  const bool interleave = call.flag("interleave");
  if (parts[0].rank() == 0) return call.bind(stack(b, parts, 0));
  call.bind(interleave ? flatten(b, stack(b, parts, axis + 1), axis, axis + 1)
                       : b.add(Concat{axis}, parts));
}

void import_split(Call& call, Builder& b) {
  const Value x = call.input("x");
  const int axis = call.axis("axis", x.rank());
  const int64_t count = std::ssize(call.op().outputs);
  require(count > 0 && call.integer("num_splits", count) == count,
          "'num_splits' is not its number of outputs, {}", count);
  const Shape sizes = call.has("split_sizes") ? call.sizes("split_sizes")
                                              : Shape(count, floor_div(x.dim(axis), count));
  call.bind(split(b, x, axis, sizes));
}

void import_pad(Call& call, Builder& b) {
  const Value x = call.input("x");
  const Shape amounts = call.sizes("pad");
  require(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * x.rank(),
          "'pad' is {}, but needs a pair for each of the last axes of {}", amounts, x.type());
  Shape before(x.rank(), Dim(0)), after = before;
  const int first = x.rank() - amounts.rank() / 2;
  for (int axis = first; axis < x.rank(); ++axis) {
    before[axis] = amounts[2 * (axis - first)];
    after[axis] = amounts[2 * (axis - first) + 1];
  }
  const auto mode = call.choice<PadMode>("mode", "constant",
                                         {{"constant", PadMode::kConstant},
                                          {"reflect", PadMode::kReflect},
                                          {"replicate", PadMode::kEdge}});
  call.bind(pad(b, x, before, after, mode, b.scalar(call.number("constant_val", 0), x.dtype())));
}

Value fill(Call& call, Builder& b, const Shape& shape) {
  const Value value = call.has("value") ? call.input("value") : b.scalar(0, DType::kF32);
  return b.broadcast(b.reshape(value, {}), shape);
}

// The number of elements from start to end.
Dim range_length(Builder& b, Value start, Value end, Value step) {
  const std::optional<Shape> first = known_dims(start), last = known_dims(end);
  const std::optional<Shape> stride = known_dims(step);
  require(uniform_value(step) != 0, "the step is 0");
  if (first && last && stride && stride->is_static()) {
    return max(ceil_div((*last)[0] - (*first)[0], (*stride)[0]), 0);
  }
  const auto exact = [&](Value value) { return Term{b, value}.cast(DType::kF64); };
  const bool integral = is_integer(start.dtype());
  const Term steps = integral ? -(Term{b, start} - end).apply(BinaryKind::kFloorDiv, step)
                              : ((exact(end) - exact(start)) / exact(step)).apply(UnaryKind::kCeil);
  return read_dims(b, steps.cast(DType::kI64).apply(BinaryKind::kMax, 0))[0];
}

void import_range(Call& call, Builder& b) {
  const auto scalar = [&](const std::string& name) { return b.reshape(call.input(name), {}); };
  const Value start = scalar("start"), step = scalar("step");
  const Dim count = range_length(b, start, scalar("end"), step);
  call.bind(in_f32({b, start}, [&](Term first) {
    const DType dtype = first.value.dtype();
    Term values{b, b.add(Iota{count, dtype})};
    const Value scaled = uniform_value(step) == 1 ? values.value : values * b.cast(step, dtype);
    return uniform_value(start) == 0 ? scaled : first + scaled;
  }));
}

void import_band_part(Call& call, Builder& b) {
  Value x = call.input("x");
  const int64_t lower = call.integer("lower", -1), upper = call.integer("upper", -1);
  if (lower >= 0) x = triangle(b, x, b.dim(-lower), true);
  if (upper >= 0) x = triangle(b, x, b.dim(upper), false);
  call.bind(x);
}

void import_one_hot(Call& call, Builder& b) {
  const Value indices = b.cast(call.input("indices"), DType::kI32);
  const int axis = call.axis("axis", indices.rank() + 1, -1);
  const Term classes = iota(b, call.sizes("one_hot_vector_size").element_count(), DType::kI32);
  const Value on = call.has("on_value") ? call.input("on_value") : b.scalar(1, DType::kI32);
  const Value off = call.has("off_value") ? call.input("off_value") : b.scalar(0, DType::kI32);
  const Term chosen{b, unsqueeze(b, indices, {axis})};
  call.bind(chosen.apply(BinaryKind::kEqual, along_axis(b, classes, axis, indices.rank() + 1))
                .select(on, off));
}

void import_reverse_sequence(Call& call, Builder& b) {
  const Value x = call.input("x");
  const int time = call.axis("seq_axis", x.rank(), 0), batch = call.axis("batch_axis", x.rank(), 0);
  require(time != batch, "the sequence and batch axes are both {}", time);
  const Term length{b, along_axis(b, b.cast(call.input("lengths"), DType::kI32), batch, x.rank())};
  const Term step{b, along_axis(b, iota(b, x.dim(time), DType::kI32), time, x.rank())};
  const Value source = (step < length).select(length - step - 1, step);
  call.bind(b.add(GatherElements{time}, x, b.broadcast(source, x.shape())));
}

void import_sliding_windows(Call& call, Builder& b) {
  const Value x = call.input("x");
  const int axis = call.axis("axis", x.rank());
  const int64_t size = call.integer("size"), stride = call.integer("stride", 1);
  require(size > 0 && stride > 0 && !provably_less(x.dim(axis), size),
          "windows of {} every {} do not fit axis {} of {}", size, stride, axis, x.type());
  const Term starts =
      iota(b, floor_div(x.dim(axis) - size, stride) + 1, DType::kI32) * static_cast<double>(stride);
  call.bind(b.add(Gather{axis}, x,
                  (Term{b, unsqueeze(b, starts, {1})} + iota(b, size, DType::kI32)).value));
}

Importer blocks(Value (*rearrange)(Builder&, Value, int64_t, bool), const char* parameter,
                bool channels_first) {
  return [=](Call& call, Builder& b) {
    call.bind(rearrange(b, call.input("x"), call.integer(parameter), channels_first));
  };
}

Ints read_block_shape(Call& call, Value x) {
  const Ints block = call.integers("block_shape", 2);
  require(x.rank() == 4 && block[0] > 0 && block[1] > 0,
          "it needs x of rank 4 and a positive block, not {} and {}", x.type(), block);
  return block;
}

// The batch runs over (block row, block column, image), as in TensorFlow.
void import_space_to_batch(Call& call, Builder& b) {
  const Ints block = read_block_shape(call, call.input("x")), pads = call.integers("paddings", 4);
  const Value x = pad(b, call.input("x"), {0, 0, pads[0], pads[2]}, {0, 0, pads[1], pads[3]});
  const Dim height = floor_div(x.dim(2), block[0]), width = floor_div(x.dim(3), block[1]);
  const Value tiles = b.reshape(x, {x.dim(0), x.dim(1), height, block[0], width, block[1]});
  call.bind(flatten(b, b.transpose(tiles, {3, 5, 0, 1, 2, 4}), 0, 2));
}

void import_batch_to_space(Call& call, Builder& b) {
  const Value x = call.input("x");
  const Ints block = read_block_shape(call, x), crops = call.integers("crops", 4);
  const Dim batch = floor_div(x.dim(0), block[0] * block[1]);
  const Value tiles = b.reshape(x, concat({block[0], block[1], batch}, x.shape().from(1)));
  const Value whole = b.reshape(b.transpose(tiles, {2, 3, 4, 0, 5, 1}),
                                {batch, x.dim(1), x.dim(2) * block[0], x.dim(3) * block[1]});
  call.bind(pad(b, whole, {0, 0, -crops[0], -crops[2]}, {0, 0, -crops[1], -crops[3]}));
}

void import_crop(Call& call, Builder& b) {
  Value x = call.input("x");
  for (const int axis : {-2, -1}) {
    const Ints cut = call.integers(axis == -2 ? "crop_height" : "crop_width", 2);
    x = slice_axis(b, x, axis, {cut[0], x.dim(normalize_axis(axis, x.rank())) - cut[0] - cut[1]});
  }
  call.bind(x);
}

void add_shape_importers(ImporterTable& table) {
  table.add("reshape", import_reshape);
  table.add("reshape_like", Opset::kCoreML6, import_reshape_like);
  table.add("squeeze", import_squeeze);
  table.add("expand_dims", [](Call& call, Builder& b) {
    call.bind(unsqueeze(b, call.input("x"), call.integers("axes")));
  });
  table.add("flatten2d", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    const int axis =
        call.integer("axis", 1) == x.rank() ? x.rank() : call.axis("axis", x.rank(), 1);
    call.bind(b.reshape(
        x, {x.shape().before(axis).element_count(), x.shape().from(axis).element_count()}));
  });
  table.add("transpose", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    Ints perm = call.integers("perm", x.rank());
    for (int64_t& axis : perm) axis = normalize_axis(axis, x.rank());
    call.bind(b.transpose(x, perm));
  });
  table.add("shape", [](Call& call, Builder& b) {
    call.bind(b.dims(call.input("x").shape(), DType::kI32));
  });
  table.add("depth_to_space", blocks(depth_to_space, "block_size", false));
  table.add("space_to_depth", blocks(space_to_depth, "block_size", false));
  table.add("pixel_shuffle", blocks(depth_to_space, "upscale_factor", true));
  table.add("pixel_unshuffle", Opset::kCoreML6, blocks(space_to_depth, "downscale_factor", true));
  table.add("space_to_batch", import_space_to_batch);
  table.add("batch_to_space", import_batch_to_space);
}

}  // namespace

void add_layout_importers(ImporterTable& table) {
  add_shape_importers(table);
  table.add("const", [](Call& call, Builder&) { call.bind(call.operand("val")); });
  table.add("identity", [](Call& call, Builder&) { call.bind(call.input("x")); });
  table.add("fill", [](Call& call, Builder& b) { call.bind(fill(call, b, call.sizes("shape"))); });
  table.add("fill_like", Opset::kCoreML6, [](Call& call, Builder& b) {
    call.bind(fill(call, b, call.input("ref_tensor").shape()));
  });
  table.add("range_1d", import_range);
  table.add("one_hot", import_one_hot);
  table.add("band_part", import_band_part);

  table.add("slice_by_index", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    const auto [slice, squeezed] = read_slice(call, x);
    const Value part = b.add(slice, x);
    call.bind(squeezed.empty() ? part : squeeze(b, part, squeezed));
  });
  table.add("slice_by_size", import_slice_by_size);
  table.add("slice_update", Opset::kCoreML8, import_slice_update);
  table.add("crop", import_crop);
  table.add("split", import_split);
  table.add("concat", import_concat);
  table.add("stack", [](Call& call, Builder& b) {
    const Values parts = call.inputs("values");
    call.bind(stack(b, parts, call.axis("axis", parts[0].rank() + 1)));
  });
  table.add("pad", import_pad);
  table.add("tile", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    call.bind(tile(b, x, per_axis(call, "reps", x, 0)));
  });
  table.add("reverse", [](Call& call, Builder& b) {
    const Value x = call.input("x");
    call.bind(flip(b, x, call.has("axes") ? call.integers("axes") : axis_range(0, x.rank())));
  });
  table.add("reverse_sequence", import_reverse_sequence);
  table.add("sliding_windows", import_sliding_windows);
}

}  // namespace pippin::coreml
