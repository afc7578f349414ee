// ONNX Runtime's operators on weights that are quantized in blocks. They pack narrow integers into
// bytes along the last axis, lowest bits first, which is how a Tensor packs them too.
#include <algorithm>
#include <numeric>

#include "eval/evaluate.h"
#include "eval/packed_codes.h"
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
    return b.constant(eval::fields_of(*stored, static_cast<int>(bits)));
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
  require(n.integer("weight_prepacked", 0) == 0, "a weight prepacked for a GPU is not supported");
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
  const Value weight = dequantize_blocks(b, codes, scale, zero, 1, block);
  const Value bias = n.optional_input(5);
  const Linear layer{.may_round_input = n.integer("accuracy_level", 0) == kInt8Accuracy};
  n.bind(0, b.add(layer, x, weight, bias ? bias : b.full({width}, 0, x.dtype())));
}

void import_gather_block_quantized(OnnxNode& n, Builder& b) {
  n.keep_roundings();
  const Value scale = n.input(2);
  const bool is_bytes = n.datum(0).packed_bits == 0;
  const int64_t bits = n.count("bits", 4);
  const Value codes = is_bytes ? unpack(b, n.input(0), bits) : n.input(0);
  Value zero = n.optional_input(3);
  if (!zero) {
    zero = b.scalar(is_bytes ? 1 << (bits - 1) : 0, codes.dtype());
  } else if (is_bytes) {
    require(scale.rank() > 0, "its scales must have the rank of {}", codes.type());
    zero = without_padding(b, unpack(b, zero, bits), scale.dim(-1));
  }
  const Value table = dequantize_blocks(b, codes, scale, zero, n.axis("quantize_axis", 1, codes),
                                        n.count("block_size", 128));
  n.bind(0, b.add(Gather{n.axis("gather_axis", 0, codes)}, table, n.input(1)));
}

// What the 16 codes of bitsandbytes stand for, as a share of their block's largest magnitude.
constexpr int kLevels = 16;
constexpr float kFloat4[kLevels] = {0, 1.f / 192,  2.f / 3,  1,  1.f / 3,  0.5f,  1.f / 6,  0.25f,
                                    0, -1.f / 192, -2.f / 3, -1, -1.f / 3, -0.5f, -1.f / 6, -0.25f};
constexpr float kNormalFloat4[kLevels] = {-1,           -0.6961928f,  -0.52507305f,  -0.3949175f,
                                          -0.28444138f, -0.18477343f, -0.091050036f, 0,
                                          0.0795803f,   0.1609302f,   0.2461123f,    0.33791524f,
                                          0.44070983f,  0.562617f,    0.72295684f,   1};

// The codes fill whole blocks, which pay no heed to the ends of rows.
Tensor codes_in_blocks(const Tensor& bytes, int64_t length) {
  if (2 * bytes.size() == length) return eval::nibbles_from_high(bytes.reshaped({bytes.size()}));
  const Tensor padded = Tensor::full(DType::kU8, {length / 2}, 0);
  bytes.read(0, bytes.size(), DType::kU8, padded.mutable_bytes());
  return eval::nibbles_from_high(padded);
}

// Each block gets a palette of its own.
void import_matmul_bnb4(OnnxNode& n, Builder& b) {
  constexpr int64_t kLongestBlock = 4096;
  n.keep_roundings();
  n.ignore("training_mode");
  const int64_t depth = n.count("K"), width = n.count("N"), block = n.count("block_size");
  const int64_t type = n.integer("quant_type"), count = depth * width;
  require(type == 0 || type == 1, "quant_type {} is unknown", type);
  require(block % 2 == 0 && block <= kLongestBlock, "blocks of {} are not supported", block);
  const Value x = n.input(0), bytes = n.input(1);
  require(bytes.constant() && bytes.dtype() == DType::kU8 &&
              bytes.constant()->size() == ceil_div(count, 2),
          "the weight must be {} constant bytes, but is {}", ceil_div(count, 2), bytes.type());
  const int64_t blocks = ceil_div(count, block);
  const Term peaks = Term{b, as_rows(b, n.input(2), blocks, 1, "absmax")}.cast(DType::kF32);
  require(peaks.value.constant(), "absmax must be a constant");
  const Tensor levels = Tensor::view(DType::kF32, {kLevels}, type == 0 ? kFloat4 : kNormalFloat4);
  const Tensor palettes =
      eval::evaluate(Binary{BinaryKind::kMul}, Tensors{*peaks.value.constant(), levels})[0];
  const Value flat =
      b.add(Depalettize{}, b.constant(codes_in_blocks(*bytes.constant(), blocks * block)),
            b.constant(palettes.cast(x.dtype()).reshaped({blocks, kLevels, 1})));
  const Value weight = b.reshape(without_padding(b, flat, count), {width, depth});
  n.bind(0, matmul(b, x, n.flag("transB", true) ? swap_axes(b, weight, 0, 1) : weight));
}

}  // namespace

void add_blocked_importers(ImporterTable& table) {
  table.add("com.microsoft.MatMulNBits", import_matmul_n_bits);
  table.add("com.microsoft.MatMulBnb4", import_matmul_bnb4);
  table.add("com.microsoft.GatherBlockQuantized", import_gather_block_quantized);
}

}  // namespace pippin::onnx
