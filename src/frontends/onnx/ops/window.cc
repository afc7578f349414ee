// Convolutions and pools.
#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

AutoPad auto_pad(OnnxNode& n) {
  return static_cast<AutoPad>(
      n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

// The fallback is also the least value allowed.
Ints window_attribute(OnnxNode& n, std::string_view name, size_t count, int64_t fallback) {
  const Ints values = n.integers(name, Ints(count, fallback));
  require(values.size() == count, "{} {} must have {} entries", name, to_string(values), count);
  for (const int64_t value : values) {
    require(fallback <= value && value <= INT32_MAX, "{} {} must each be from {} to {}", name,
            to_string(values), fallback, INT32_MAX);
  }
  return values;
}

Window explicit_window(OnnxNode& n, int rank) {
  const Shape pads = window_attribute(n, "pads", 2 * rank, 0);
  return {window_attribute(n, "strides", rank, 1), window_attribute(n, "dilations", rank, 1),
          pads.before(rank), pads.from(rank)};
}

int spatial_rank(Value x) {
  require(x.rank() >= 3, "it needs batch, channel and spatial axes, but got {}", x.type());
  return x.rank() - 2;
}

Shape kernel_of(OnnxNode& n, Value x, Value weight) {
  require(weight.rank() == spatial_rank(x) + 2, "the input {} and the weight {} differ in rank",
          x.type(), weight.type());
  const Shape kernel = weight.shape().from(2);
  if (const Shape stated = n.integers("kernel_shape", Ints{}); !stated.empty()) {
    require(may_equal(stated, kernel), "kernel_shape {} does not match the weight {}", stated,
            weight.type());
  }
  return kernel;
}

// The input positions that `count` windows cover.
Dim window_span(const Window& window, int axis, const Dim& kernel, const Dim& count) {
  return (count - 1) * window.strides[axis] + (kernel - 1) * window.dilations[axis] + 1;
}

void import_conv_transpose(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), weight = n.input(1);
  const Shape kernel = kernel_of(n, x, weight);
  const int rank = kernel.rank();
  ConvTranspose op{explicit_window(n, rank), n.count("group", 1)};
  const AutoPad mode = auto_pad(n);
  const Ints extra = window_attribute(n, "output_padding", rank, 0);
  Shape sizes = n.integers("output_shape", Ints{});
  if (sizes.rank() == rank + 2) sizes = sizes.from(2);
  require(sizes.empty() || sizes.rank() == rank, "output_shape {} does not fit {}", sizes,
          x.type());

  for (int axis = 0; axis < rank; ++axis) {
    Dim &before = op.window.pads_before[axis], &after = op.window.pads_after[axis];
    if (!sizes.empty() || mode >= AutoPad::kSameUpper) {
      const Dim full = window_span(op.window, axis, kernel[axis], x.dim(axis + 2)) + extra[axis];
      const Dim wanted = sizes.empty() ? x.dim(axis + 2) * op.window.strides[axis] : sizes[axis];
      const Dim total = max(full - wanted, 0);
      before = mode == AutoPad::kSameUpper ? floor_div(total, 2) : ceil_div(total, 2);
      after = (sizes.empty() ? total : full - wanted) - before;
    }
    after = after - extra[axis];
  }
  n.bind(0, conv_transpose(b, op, x, weight, n.optional_input(2)));
}

Pool read_pool(OnnxNode& n, Value x, PoolKind kind) {
  require(n.has("kernel_shape"), "attribute 'kernel_shape' is missing");
  const Ints kernel = window_attribute(n, "kernel_shape", spatial_rank(x), 1);
  return {kind, kernel, read_window(n, x, kernel), n.flag("ceil_mode")};
}

// A position in a row-major plane, as one in the column-major plane.
Value column_major(Term position, const Shape& plane) {
  Builder& b = position.builder;
  Value result = position.number(0);
  for (int axis = 0; axis < plane.rank(); ++axis) {
    const Term coordinate = (position / b.dim(plane.from(axis + 1).element_count()))
                                .apply(BinaryKind::kMod, b.dim(plane[axis]));
    result = coordinate * b.dim(plane.before(axis).element_count()) + result;
  }
  return result;
}

void import_max_pool(OnnxNode& n, Builder& b) {
  const Value given = n.input(0);
  const Value x = is_float(given.dtype()) ? given : b.cast(given, DType::kF32);  // 8-bit integers.
  Pool op = read_pool(n, x, PoolKind::kMax);
  const bool transposed = n.flag("storage_order");
  n.bind(0, b.cast(b.add(op, x), given.dtype()));
  if (!n.is_used(1)) return;

  op.kind = PoolKind::kMaxIndex;
  const Term position{b, b.add(op, x)};
  const Shape planes = x.shape().before(2), plane = x.shape().from(2);
  const Value offsets = b.reshape(iota(b, planes.element_count()) * b.dim(plane.element_count()),
                                  concat(planes, Shape(plane.size(), Dim(1))));
  n.bind(1, Term{b, offsets} + (transposed ? column_major(position, plane) : position));
}

// (sum of |x| ^ p) ^ (1 / p).
template <class Sum>
void bind_lp_norm(OnnxNode& n, Builder& b, const Sum& sum) {
  const auto p = static_cast<double>(n.count("p", 2));
  const Term powers = widen({b, n.input(0)}).apply(UnaryKind::kAbs).apply(BinaryKind::kPow, p);
  n.bind(0, Term{b, sum(powers)}.apply(BinaryKind::kPow, 1 / p).cast(n.input(0).dtype()));
}

void import_lp_pool(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  Pool op = read_pool(n, x, PoolKind::kAverage);
  // With any overhang padded too, every window has the same divisor.
  const Shape windows = op.infer(x.type()).shape.from(2);
  for (int axis = 0; axis < windows.rank(); ++axis) {
    const Dim span = window_span(op.window, axis, op.kernel[axis], windows[axis]);
    Dim& after = op.window.pads_after[axis];
    after = max(after, span - op.window.pads_before[axis] - x.dim(axis + 2));
  }
  op.ceil_mode = false;
  op.count_padding = true;
  bind_lp_norm(n, b, [&](Value powers) {
    return Term{b, b.add(op, powers)} * static_cast<double>(element_count(op.kernel));
  });
}

void import_max_unpool(OnnxNode& n, Builder& b) {
  const Value x = n.input(0);
  const Pool op = read_pool(n, x, PoolKind::kMax);
  Shape shape = x.shape();
  for (int axis = 0; axis < op.window.rank(); ++axis) {
    shape[axis + 2] = window_span(op.window, axis, op.kernel[axis], x.dim(axis + 2)) -
                      op.window.pads_before[axis] - op.window.pads_after[axis];
  }
  if (const Value stated = n.optional_input(2)) shape = read_sizes(b, stated);
  require(shape.rank() == x.rank(), "output_shape {} does not fit {}", shape, x.type());
  const Value zeros = b.full({shape.element_count()}, 0, x.dtype());
  const Value flat = b.add(ScatterElements{}, zeros, as_list(b, n.input(1)).value, flatten(b, x));
  n.bind(0, b.reshape(flat, shape));
}

// A transposed convolution whose kernels each put one element of a block in its place.
void import_col2im(OnnxNode& n, Builder& b) {
  const Value columns = n.input(0, 3);
  const Shape image = read_sizes(b, n.input(1)), block = read_sizes(b, n.input(2), 1);
  require(image.rank() == block.rank(), "the image {} and the block {} differ in rank", image,
          block);
  ConvTranspose op{explicit_window(n, image.rank())};
  const Dim block_size = block.element_count();
  const Dim channels = floor_div(columns.dim(1), block_size);
  Shape shape = {columns.dim(0) * channels, block_size};
  for (int axis = 0; axis < image.rank(); ++axis) {
    const Dim before = op.window.pads_before[axis];
    const Dim slack = image[axis] + before + op.window.pads_after[axis] -
                      window_span(op.window, axis, block[axis], 1);
    shape.push_back(floor_div(slack, op.window.strides[axis]) + 1);
    op.window.pads_after[axis] =
        window_span(op.window, axis, block[axis], shape.back()) - before - image[axis];
  }
  const Term positions = iota(b, block_size);
  const Value identity = positions.apply(BinaryKind::kEqual, unsqueeze(b, positions, {1}));
  const Value weight = b.reshape(b.cast(identity, columns.dtype()), concat({block_size, 1}, block));
  const Value planes = conv_transpose(b, op, b.reshape(columns, shape), weight, {});
  n.bind(0, b.reshape(planes, concat({columns.dim(0), channels}, image)));
}

}  // namespace

Window read_window(OnnxNode& n, Value x, const Shape& kernel) {
  Window window = explicit_window(n, kernel.rank());
  const AutoPad mode = auto_pad(n);
  if (mode == AutoPad::kValid)
    window.pads_before = window.pads_after = Shape(kernel.size(), Dim(0));
  if (mode >= AutoPad::kSameUpper) {
    set_same_padding(window, x.shape(), kernel, mode == AutoPad::kSameLower);
  }
  return window;
}

Conv read_conv(OnnxNode& n, Value x, Value weight) {
  return {read_window(n, x, kernel_of(n, x, weight)), n.count("group", 1)};
}

Value global_pool(Builder& b, ReduceKind kind, Value x) {
  return reduce(b, kind, x, axis_range(2, 2 + spatial_rank(x)), true);
}

Value average_pool(OnnxNode& n, Builder& b, Value x) {
  Pool op = read_pool(n, x, PoolKind::kAverage);
  op.count_padding = n.flag("count_include_pad");
  // ONNX's reference counts what a last window hangs over as padding, and ONNX Runtime does not.
  // PyTorch sides with the latter, which settles it for the pools that PyTorch has.
  const bool is_dilated = op.window.dilations != Ints(op.kernel.size(), 1);
  if (op.count_padding && op.ceil_mode && is_dilated) {
    Pool whole_windows = op;
    whole_windows.ceil_mode = false;
    const Term sizes{b, b.dims(op.infer(x.type()).shape)};
    const Value agree =
        sizes.apply(BinaryKind::kEqual, b.dims(whole_windows.infer(x.type()).shape));
    require_at_run_time(
        b, reduce(b, ReduceKind::kMin, agree, {0}, false),
        "a dilated AveragePool that counts its padding has a last window that hangs over it: "
        "ONNX and ONNX Runtime disagree on its divisor\n"
        "  help: pad the input so that the windows fit, and leave out ceil_mode");
  }
  return b.add(op, x);
}

void add_window_importers(ImporterTable& table) {
  table.add("Conv", [](OnnxNode& n, Builder& b) {
    const Value x = n.input(0), weight = n.input(1);
    n.bind(0, conv(b, read_conv(n, x, weight), x, weight, n.optional_input(2)));
  });
  table.add("ConvTranspose", import_conv_transpose);
  table.add("Col2Im", import_col2im);
  table.add("MaxPool", import_max_pool);
  table.add("MaxUnpool", import_max_unpool);
  table.add("LpPool", import_lp_pool);
  table.add("AveragePool",
            [](OnnxNode& n, Builder& b) { n.bind(0, average_pool(n, b, n.input(0))); });
  table.add("GlobalAveragePool", [](OnnxNode& n, Builder& b) {
    n.bind(0, global_pool(b, ReduceKind::kMean, n.input(0)));
  });
  table.add("GlobalMaxPool", [](OnnxNode& n, Builder& b) {
    n.bind(0, global_pool(b, ReduceKind::kMax, n.input(0)));
  });
  table.add("GlobalLpPool", [](OnnxNode& n, Builder& b) {
    bind_lp_norm(n, b, [&](Value powers) { return global_pool(b, ReduceKind::kSum, powers); });
  });
}

}  // namespace pippin::onnx
