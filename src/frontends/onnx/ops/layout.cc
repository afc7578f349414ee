// Operators that read or change a shape, or join tensors.
#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"

namespace pippin::onnx {
namespace {

// A Reshape's target with its zeros and its -1 resolved in the graph.
Value resolve_target(Builder& b, Value x, Term target, bool zero_copies) {
  const int rank = list_length(target, "the shape");
  Shape copied = x.shape();
  copied.resize(rank, 0);
  const Term sizes =
      zero_copies ? target.apply(BinaryKind::kEqual, 0.0).select(b.dims(copied), target) : target;
  const Term inferred = sizes.apply(BinaryKind::kEqual, -1.0);
  const Term others{
      b, reduce(b, ReduceKind::kProd, inferred.select(sizes.number(1), sizes), {0}, false)};
  const Term total{b, b.dim(x.shape().element_count())};
  return inferred.select(total / others.apply(BinaryKind::kMax, 1.0), sizes);
}

void import_reshape(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const Term target = as_list(b, n.operand("shape", 1));
  const bool zero_copies = !n.flag("allowzero");
  const std::vector<std::optional<Dim>> known = known_elements(target);
  const bool all_known = std::count(known.begin(), known.end(), std::nullopt) == 0;
  const Value resolved = all_known ? Value{} : resolve_target(b, x, target, zero_copies);

  Shape shape;
  for (int axis = 0; axis < std::ssize(known); ++axis) {
    if (!known[axis]) {
      shape.push_back(read_size(b, take(b, resolved, 0, axis)));
    } else if (zero_copies && *known[axis] == 0) {
      require(axis < x.rank(), "the 0 at position {} of the shape copies an axis that {} lacks",
              axis, x.type());
      shape.push_back(x.dim(axis));
    } else {
      shape.push_back(*known[axis]);
    }
  }
  n.bind(0, Datum{.tensor = reshape_inferring(b, x, shape), .packed_bits = n.datum(0).packed_bits});
}

void import_shape(OnnxNode& n, Builder& b) {
  const Shape& shape = n.input(0).shape();
  const SliceRange range =
      clamp_slice(shape.rank(), n.integer("start", 0), n.integer("end", kMaxRank));
  const auto first = shape.begin() + (range.size == 0 ? 0 : range.start.value());
  n.bind(0, b.dims(Shape(first, first + range.size.value())));
}

void import_flatten(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const int axis = n.integer("axis", 1) == x.rank() ? x.rank() : n.axis("axis", 1, x);
  const Shape& shape = x.shape();
  n.bind(0, b.reshape(x, {shape.before(axis).element_count(), shape.from(axis).element_count()}));
}

void import_squeeze(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const Value axes = n.optional_operand("axes", 1);
  if (!axes) return squeeze_unit_axes(n, b, x);
  if (const std::optional<Ints> known = known_ints(axes)) {
    return n.bind(0, squeeze(b, x, normalize_axes(*known, x.rank())));
  }
  const int rank = x.rank() - list_length(axes, "axes");
  require(rank >= 0, "it has more axes than {}", x.type());
  const Value sizes = drop_masked(b, b.dims(x.shape()), axis_mask(b, axes, x.rank()), rank);
  n.bind(0, b.reshape(x, read_sizes(b, sizes)));
}

void import_unsqueeze(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), axes = n.operand("axes", 1);
  const int rank = x.rank() + list_length(axes, "axes");
  if (const std::optional<Ints> known = known_ints(axes)) {
    return n.bind(0, unsqueeze(b, x, normalize_axes(*known, rank)));
  }
  const Value old_axes = drop_masked(b, iota(b, rank), axis_mask(b, axes, rank), x.rank());
  const Value sizes =
      spread_over_axes(b, b.dims(x.shape()), old_axes, b.full({rank}, 1, DType::kI64));
  n.bind(0, b.reshape(x, read_sizes(b, sizes)));
}

void import_transpose(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  Ints reversed = axis_range(0, x.rank());
  std::reverse(reversed.begin(), reversed.end());
  const Ints perm = n.integers("perm", reversed);
  require(std::ssize(perm) == x.rank(), "perm {} does not fit {}", to_string(perm), x.type());
  n.bind(0, b.transpose(x, normalize_axes(perm, x.rank())));
}

// PyTorch lets an empty vector join tensors of any rank, and its exports rely on that.
void import_concat(OnnxNode& n, Builder& b) {
  Values parts = n.inputs();
  const Value first = parts.front();
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  if (parts.empty()) parts = {first};
  require(n.opset() < 4 || n.has("axis"), "attribute 'axis' is missing");
  n.bind(0, concatenate(b, parts, n.axis("axis", 1, parts.front())));
}

}  // namespace

void add_layout_importers(ImporterTable& table) {
  table.add("Shape", import_shape);
  table.add("Reshape", import_reshape);
  table.add("Flatten", import_flatten);
  table.add("Squeeze", import_squeeze);
  table.add("Unsqueeze", import_unsqueeze);
  table.add("Transpose", import_transpose);
  table.add("Concat", import_concat);
  table.add("Size",
            [](OnnxNode& n, Builder& b) { n.bind(0, b.dim(n.input(0).shape().element_count())); });
  table.add("Expand", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0);
    n.bind(0, b.broadcast(x, broadcast_shapes(x.shape(), read_sizes(b, n.input(1)))));
  });
  table.add("Tile", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0);
    const Shape repeats = read_sizes(b, n.input(1));
    require(repeats.rank() == x.rank(), "repeats {} do not fit {}", repeats, x.type());
    n.bind(0, tile(b, x, repeats));
  });
  table.add("DepthToSpace", [](OnnxNode& n, Builder& b) {
    const bool channels_first = n.choice("mode", {"DCR", "CRD"}) == 1;
    n.bind(0, depth_to_space(b, n.input(0, 4), n.count("blocksize"), channels_first));
  });
  table.add("SpaceToDepth", [](OnnxNode& n, Builder& b) {
    const bool channels_first = n.choice("mode", {"DCR", "CRD"}) == 1;
    n.bind(0, space_to_depth(b, n.input(0, 4), n.count("blocksize"), channels_first));
  });
}

}  // namespace pippin::onnx
