// ONNX Runtime's operators on weights that are quantized in blocks. They pack narrow integers into
// bytes along the last axis, lowest bits first, which is how a Tensor packs them too.
#include <algorithm>
#include <numeric>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"

namespace pippin::onnx {
namespace {

// A constant is not copied.
Value unpack(Builder& b, Value bytes, int64_t bits) {
  require(bytes.dtype() == DType::kU8 && bytes.rank() > 0 && (bits == 2 || bits == 4 || bits == 8),
          "{}-bit integers packed in {} are not supported", bits, bytes.type());
  if (bits == 8) return bytes;
  if (const Tensor* stored = bytes.constant()) {
    Ints shape = stored->shape();
    shape.back() *= 8 / bits;
    return b.constant(Tensor::packed_view(DType::kU8, shape, static_cast<int>(bits),
                                          stored->bytes(), std::make_shared<Tensor>(*stored)));
  }
  Values fields;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    fields.push_back(Term{b, bytes}.apply(BinaryKind::kShiftRight, static_cast<double>(shift)) &
                     ((1 << bits) - 1));
  }
  return flatten(b, stack(b, fields, -1), -2);
}

// Drops what fills the last byte or the last block of each row.
Value without_padding(Builder& b, Value x, const Dim& length) {
  return x.dim(-1) == length ? x : slice_axis(b, x, -1, {0, length});
}

Value as_rows(Builder& b, Value x, int64_t rows, int64_t columns, std::string_view what) {
  require(x.shape().element_count() == Dim(rows) * columns,
          "its attributes call for {} rows of {} in its {}, but it has {}", rows, columns, what,
          x.type());
  return b.reshape(x, {rows, columns});
}

// GPTQ may deal the features out among the blocks. Returns the order that brings each block
// together, or nothing if they already are.
Value order_of_features(Builder& b, Value groups, int64_t depth, int64_t block) {
  if (!groups) return {};
  require(groups.constant() && is_integer(groups.dtype()) && groups.constant()->size() >= depth,
          "g_idx must be a constant with a block's number for each of the {} features", depth);
  const Ints owners = groups.constant()->to_ints();
  Ints order(depth);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t feature) { return owners[feature]; });
  for (int64_t i = 0; i < depth; ++i) {
    require(owners[order[i]] == i / block, "g_idx must give {} features to each block", block);
  }
  return std::ranges::is_sorted(order) ? Value{} : b.constant(Tensor::of({depth}, order));
}

void import_matmul_n_bits(OnnxNode& n, Builder& b) {
  constexpr int64_t kInt8Accuracy = 4;
  n.keep_roundings();
  const int64_t depth = n.count("K"), width = n.count("N"), bits = n.count("bits", 4);
  const int64_t block = n.count("block_size"), blocks = ceil_div(depth, block);
  Value x = n.input(0);
  Value codes = as_rows(b, unpack(b, n.input(1), bits), width, blocks * block, "weight");
  codes = without_padding(b, codes, depth);
  const Value scale = as_rows(b, n.input(2), width, blocks, "scales");
  Value zero = n.optional_input(3);
  if (!zero) {
    zero = b.scalar(1 << (bits - 1), DType::kU8);
  } else if (is_float(zero.dtype())) {
    zero = as_rows(b, zero, width, blocks, "zero points");
  } else {
    const Value bytes = as_rows(b, zero, width, ceil_div(blocks * bits, 8), "zero points");
    zero = without_padding(b, unpack(b, bytes, bits), blocks);
  }
  if (const Value order = order_of_features(b, n.optional_input(4), depth, block)) {
    require(x.rank() > 0 && may_equal(x.dim(-1), depth), "K is {}, but the input is {}", depth,
            x.type());
    x = b.add(Gather{x.rank() - 1}, x, order);
    codes = b.add(Gather{1}, codes, order);
  }
  const Value weight = b.add(Dequantize{{1, block}}, codes, scale, zero);
  const Value bias = n.optional_input(5);
  const Linear layer{.may_round_input = n.integer("accuracy_level", 0) == kInt8Accuracy};
  n.bind(0, b.add(layer, x, weight, bias ? bias : b.full({width}, 0, x.dtype())));
}

}  // namespace

void add_blocked_importers(ImporterTable& table) {
  table.add("com.microsoft.MatMulNBits", import_matmul_n_bits);
}

}  // namespace pippin::onnx
