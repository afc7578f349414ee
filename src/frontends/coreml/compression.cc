// Compressed weights and quantized activations. Affine weights stay compressed in the graph; tables
// and sparse weights are expanded here.
#include <bit>
#include <cstring>

#include "eval/evaluate.h"
#include "frontends/coreml/call.h"
#include "ir/compose/shapes.h"
#include "ir/ops/index.h"
#include "ir/ops/quantize.h"
#include "mil/literal.h"

namespace pippin::coreml {
namespace {

using mil::Opset;

// The value of an operand that may itself be a compressed weight.
Tensor materialize(Value value, int& nodes_left) {
  if (const Tensor* tensor = value.constant()) return *tensor;
  const Node node = value.producer();
  require(--nodes_left >= 0 && !node.inputs().empty() && !node.op().info().binds_dims &&
              node.op().symbols().empty(),
          "its operands must be constants");
  Tensors inputs;
  for (const Value input : node.inputs()) inputs.push_back(materialize(input, nodes_left));
  return eval::evaluate(node.op(), inputs)[value.index()];
}

Tensor materialize(Value value) {
  int nodes_left = 64;  // A shared operand is computed at each use, which could multiply.
  return materialize(value, nodes_left);
}

Tensor weight(Call& call, const std::string& name) { return materialize(call.input(name)); }

// A scalar, or a vector along the operation's axis.
Value along_quantized_axis(Call& call, Builder& b, Value parameter, Value x) {
  call.ignore("axis");
  if (parameter.rank() == 0) return parameter;
  require(parameter.rank() == 1, "a scale or zero point is a scalar or a vector, not {}",
          parameter.type());
  return along_axis(b, parameter, call.axis("axis", x.rank()), x.rank());
}

// (data - offset) * scale, where the offset may be a float.
Value shift_and_scale(Builder& b, Value data, Value scale, Value offset) {
  if (!offset) offset = b.scalar(0, data.dtype());
  if (is_integer(data.dtype()) && offset.dtype() == data.dtype()) {
    return b.add(Dequantize{}, data, scale, offset);
  }
  return in_f32({b, scale}, [&](Term factor) {
    const DType dtype = factor.value.dtype();
    return (Term{b, data}.cast(dtype) - b.cast(offset, dtype)) * factor;
  });
}

Importer dequantizing(const char* parameter) {
  return [=](Call& call, Builder& b) {
    const Value x = call.input(parameter);
    const Value zero = call.has("zero_point")
                           ? along_quantized_axis(call, b, call.input("zero_point"), x)
                           : Value{};
    call.bind(shift_and_scale(b, x, along_quantized_axis(call, b, call.input("scale"), x), zero));
  };
}

void import_quantize(Call& call, Builder& b) {
  const Value x = call.input("input");
  const DType dtype = call.dtype("output_dtype");
  const Value zero = call.has("zero_point") ? call.input("zero_point") : b.scalar(0, dtype);
  require(zero.dtype() == dtype, "the zero point is {}, but the result is {}", zero.type(), dtype);
  call.bind(b.add(Quantize{}, x, along_quantized_axis(call, b, call.input("scale"), x),
                  along_quantized_axis(call, b, zero, x)));
}

// Shapes in which data and its per-block parameters broadcast: an axis of several blocks of
// several elements is split in two.
struct Blocks {
  Ints data;
  Ints parameters;
};

Blocks split_into_blocks(const Ints& data, const Ints& parameters) {
  require(data.size() == parameters.size(), "blocks {} do not fit a weight of shape {}", parameters,
          data);
  Blocks blocks;
  for (size_t axis = 0; axis < data.size(); ++axis) {
    const int64_t count = parameters[axis];
    require(count > 0 && data[axis] % count == 0, "blocks {} do not divide a weight of shape {}",
            parameters, data);
    if (count > 1) blocks.data.push_back(count), blocks.parameters.push_back(count);
    if (count == 1 || count < data[axis]) {
      blocks.data.push_back(data[axis] / count), blocks.parameters.push_back(1);
    }
  }
  return blocks;
}

Value scale_blocks(Call& call, Builder& b, const Tensor& data) {
  const Tensor scale = weight(call, "scale");
  const Blocks blocks = split_into_blocks(data.shape(), scale.shape());
  Value offset;
  if (call.has("offset")) {
    const Tensor given = weight(call, "offset");
    require(given.shape() == scale.shape(), "the offset {} must have the shape of the scale {}",
            given, scale);
    offset = b.constant(given.reshaped(blocks.parameters));
  }
  const Value result = shift_and_scale(b, b.constant(data.reshaped(blocks.data)),
                                       b.constant(scale.reshaped(blocks.parameters)), offset);
  return b.reshape(result, data.shape());
}

// Rows of `table`, [blocks..., entries, vector size], chosen by the indices of each block. A row's
// elements go along `vector_axis`.
Tensor look_up(const Tensor& indices, const Tensor& table, int vector_axis) {
  const Ints& sizes = table.shape();
  require(table.rank() == indices.rank() + 2 && indices.dtype() == DType::kU8,
          "the table {} does not fit the indices {}", table, indices);
  const int64_t entries = sizes.end()[-2], width = sizes.back();
  const Blocks blocks = split_into_blocks(indices.shape(), {sizes.begin(), sizes.end() - 2});
  for (const uint8_t index : indices.data<uint8_t>()) {
    require(index < entries, "index {} is outside a table of {} entries", index, entries);
  }
  Tensor first_rows = Tensor::empty(DType::kI32, blocks.parameters);
  int64_t row = 0;
  for (int32_t& first : first_rows.mutable_data<int32_t>()) {
    first = static_cast<int32_t>(std::exchange(row, row + entries));
  }
  const Tensor rows = eval::evaluate(
      Binary{}, Tensors{indices.cast(DType::kI32).reshaped(blocks.data), first_rows})[0];
  const Tensor vectors = eval::evaluate(
      Gather{}, Tensors{table.reshaped({row, width}), rows.reshaped(indices.shape())})[0];
  if (width == 1) return vectors.reshaped(indices.shape());

  Ints perm = axis_range(0, indices.rank()), shape = indices.shape();
  perm.insert(perm.begin() + vector_axis + 1, indices.rank());
  shape[vector_axis] *= width;
  return transposed(vectors, perm).reshaped(shape);
}

int read_vector_axis(Call& call, const Tensor& indices, const Tensor& table) {
  const bool of_vectors = table.rank() > 0 && table.shape().back() > 1;
  return call.axis("vector_axis", indices.rank(), of_vectors ? std::nullopt : std::optional(0));
}

// Before CoreML8, narrow elements are packed into bytes and the shape is a parameter.
Tensor unpack_parameter(Call& call, const std::string& name, int bits) {
  const Tensor packed = call.constant(name);
  require(packed.dtype() == DType::kU8, "'{}' must be bytes, not {}", name, packed);
  const std::string_view bytes(reinterpret_cast<const char*>(packed.bytes()), packed.size());
  return mil::unpack_bits(bytes, bits, DType::kU8, call.integers("shape"));
}

void import_lut_to_dense(Call& call, Builder& b) {
  const Tensor table = weight(call, "lut");
  if (call.has("shape")) {
    const auto entries = static_cast<uint64_t>(table.size());
    require(std::has_single_bit(entries), "a table cannot have {} entries", entries);
    const Tensor indices = unpack_parameter(call, "indices", std::countr_zero(entries));
    const Tensor values =
        look_up(indices.reshaped({indices.size()}), table.reshaped({1, table.size(), 1}), 0);
    return call.bind(b.constant(values.reshaped(indices.shape())));
  }
  const Tensor indices = weight(call, "indices");
  call.bind(b.constant(look_up(indices, table, read_vector_axis(call, indices, table))));
}

// Calls visit(position among all, position among the set) for each set element of the mask.
template <class Visit>
int64_t for_each_set(const Tensor& mask, Visit visit) {
  const Tensor flags = mask.cast(DType::kBool);
  int64_t position = 0, count = 0;
  for (const bool set : flags.data<bool>()) {
    if (set) visit(position, count++);
    ++position;
  }
  return count;
}

int64_t count_set(const Tensor& mask) {
  return for_each_set(mask, [](int64_t, int64_t) {});
}

Tensor to_dense(const Tensor& mask, const Tensor& values) {
  const int64_t count = count_set(mask);
  require(count == values.size(), "the mask has {} set, but there are {}", count,
          count_of(values.size(), "value"));
  const Tensor dense = Tensor::full(values.dtype(), mask.shape(), 0);
  const int size = size_of(values.dtype());
  std::byte* to = dense.mutable_bytes();
  const std::byte* from = values.bytes();
  for_each_set(mask, [&](int64_t all, int64_t set) {
    std::memcpy(to + all * size, from + set * size, size);
  });
  return dense;
}

void bind_sparse(Call& call, Builder& b, const Tensor& mask, const Tensor& dense) {
  const Tensor values = Tensor::empty(dense.dtype(), {count_set(mask)});
  const int size = size_of(dense.dtype());
  std::byte* to = values.mutable_bytes();
  const std::byte* from = dense.bytes();
  for_each_set(mask, [&](int64_t all, int64_t set) {
    std::memcpy(to + set * size, from + all * size, size);
  });
  call.bind(Values{b.constant(mask), b.constant(values)});
}

void import_lut_to_sparse(Call& call, Builder& b) {
  const Tensor mask = weight(call, "indices_mask"), table = weight(call, "lut");
  const int axis = read_vector_axis(call, mask, table);
  const Tensor dense = look_up(to_dense(mask, weight(call, "indices_nonzero_data")), table, axis);

  // Each flag now covers a whole vector.
  Ints shape = mask.shape(), strides = dense_strides(shape);
  shape.insert(shape.begin() + axis + 1, table.shape().back());
  strides.insert(strides.begin() + axis + 1, 0);
  bind_sparse(call, b, strided_copy(mask, shape, strides).reshaped(dense.shape()), dense);
}

}  // namespace

void add_compression_importers(ImporterTable& table) {
  table.add("quantize", Opset::kCoreML7, import_quantize);
  table.add("dequantize", Opset::kCoreML7, dequantizing("input"));
  table.add("constexpr_affine_dequantize", Opset::kCoreML6, dequantizing("quantized_data"));
  table.add("constexpr_cast", Opset::kCoreML6, [](Call& call, Builder& b) {
    call.bind(b.cast(call.input("source_val"), call.dtype("output_dtype")));
  });
  table.add("constexpr_lut_to_dense", Opset::kCoreML6, import_lut_to_dense);
  table.add("constexpr_sparse_to_dense", Opset::kCoreML6, [](Call& call, Builder& b) {
    const Tensor mask =
        call.has("shape") ? unpack_parameter(call, "mask", 1) : weight(call, "mask");
    call.bind(b.constant(to_dense(mask, weight(call, "nonzero_data"))));
  });
  table.add("constexpr_blockwise_shift_scale", Opset::kCoreML8,
            [](Call& call, Builder& b) { call.bind(scale_blocks(call, b, weight(call, "data"))); });
  table.add("constexpr_lut_to_sparse", Opset::kCoreML8, import_lut_to_sparse);
  table.add("constexpr_sparse_blockwise_shift_scale", Opset::kCoreML8, [](Call& call, Builder& b) {
    const Tensor mask = weight(call, "data_mask");
    const Value dense = scale_blocks(call, b, to_dense(mask, weight(call, "nonzero_data")));
    bind_sparse(call, b, mask, materialize(dense));
  });
}

}  // namespace pippin::coreml
