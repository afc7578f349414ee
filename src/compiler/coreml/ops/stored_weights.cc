#include "compiler/coreml/ops/stored_weights.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "eval/evaluate.h"
#include "ir/ops/index.h"
#include "ir/stored_weight.h"

namespace pippin::coreml {
namespace {

using mil::Opset;

constexpr int64_t kFewestInAWeight = 1024;
constexpr std::string_view kForIos18 = "⟦min_os=ios18⟧ keeps them as the source has them";
constexpr std::string_view kForIos16 = "⟦min_os=ios16⟧ or later keeps them compressed";

int bits_of(const Tensor& codes) { return codes.packed_bits() ? codes.packed_bits() : 8; }

bool is_byte_coded(const Tensor& codes) {
  return codes.dtype() == DType::kI8 || codes.dtype() == DType::kU8;
}

std::pair<int, int> range_of(const Tensor& codes) {
  constexpr int64_t kPiece = 4096;
  std::pair<int, int> range;
  for (int64_t first = 0; first < codes.size(); first += kPiece) {
    int32_t piece[kPiece] = {};
    codes.read(first, std::min(kPiece, codes.size() - first), DType::kI32, piece);
    const auto [low, high] = std::ranges::minmax(piece);
    range = {std::min(range.first, low), std::max(range.second, high)};
  }
  return range;
}

Var weight_var(const Site& site, Weight weight, DType dtype = DType::kF32) {
  const Shape shape = weight.shape();
  return {&site.mil, dtype, shape, std::move(weight)};
}

// Tells the user, unless the weight is too small to matter.
Lowered with_remark(const Site& site, const Var& value, Remark remark) {
  Lowered lowered = value;
  if (site.shape().element_count().value() >= kFewestInAWeight) lowered.remark = std::move(remark);
  return lowered;
}

Lowered with_growth(const Site& site, const Var& value, int bits, std::string_view cause,
                    std::string_view fix) {
  const int from = bits_of(*site.node.input(0).constant());
  if (bits <= from) return value;
  return with_remark(
      site, value,
      {.id = "weights-grow",
       .cause = format_text("{}-bit weights grow to {} bits, because {}", from, bits, cause),
       .fix = std::string(fix)});
}

Lowered computed_each_run(const Site& site, const Var& value, std::string_view cause,
                          std::string_view fix) {
  return with_remark(
      site, value,
      {.id = "weights-computed",
       .cause = format_text("weights stay compressed in the file, but ordinary operations expand "
                            "them, which can cost time and memory in each run, because {}",
                            cause),
       .fix = std::string(fix)});
}

Lowered expand_to_floats(const Site& site) {
  Tensors operands;
  for (const Value input : site.node.inputs()) operands.push_back(*input.constant());
  const Var floats = site.mil.constant(eval::evaluate(site.node.op(), operands)[0], DType::kF32);
  if (!is_byte_coded(operands[0])) return floats;
  const int bits = 8 * size_of(site.float_type);
  if (site.mil.supports(Opset::kCoreML6)) {
    return with_growth(site, floats, bits, "Core ML has no tensors of their rank", "");
  }
  return with_growth(site, floats, bits, "iOS 15 has no compressed weights", kForIos16);
}

bool can_stay_compressed(const Site& site) {
  const Tensor& codes = *site.node.input(0).constant();
  return site.mil.supports(Opset::kCoreML6) && is_byte_coded(codes) && codes.rank() >= 1 &&
         codes.rank() <= kMaxMilRank;
}

// The narrowest indices of at least `bits` that the target has.
int index_bits(const Site& site, int bits) {
  if (bits == 3 && !site.mil.supports(Opset::kCoreML8)) return 4;
  return bits <= 4 ? std::max(bits, 1) : bits + bits % 2;
}

// `codes` as indices into one palette, which holds (code - zero) * scale.
Weight as_palette(const Site& site, const Tensor& codes, double scale, double zero) {
  const int bits = index_bits(site, bits_of(codes)), entries = 1 << bits;
  const bool is_signed = codes.dtype() == DType::kI8;
  std::vector<float> values(entries);
  for (int index = 0; index < entries; ++index) {
    const int code = is_signed && index >= entries / 2 ? index - entries : index;
    values[index] = static_cast<float>((code - zero) * scale);
  }
  Ints shape(codes.rank(), 1);
  shape.insert(shape.end(), {entries, 1});
  return {.data = as_unsigned(codes.packed(bits), codes.shape(), bits),
          .palettes = Tensor::of(shape, values)};
}

// The codes themselves, as floats.
Var code_values(const Site& site, const Tensor& codes) {
  return weight_var(site, as_palette(site, codes, 1, 0), site.float_type);
}

// Gives each block of `fine` the parameter of the block of `coarse` that holds it.
Tensor refine_blocks(Tensor parameters, const Ints& shape, const Ints& coarse, const Ints& fine) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (coarse[axis] == fine[axis]) continue;
    Ints owners(shape[axis] / fine[axis]);
    for (int64_t i = 0; i < std::ssize(owners); ++i) owners[i] = i * fine[axis] / coarse[axis];
    const Tensors operands = {parameters, Tensor::of({std::ssize(owners)}, owners)};
    parameters = eval::evaluate(Gather{.axis = axis}, operands)[0];
  }
  return parameters;
}

// Core ML's blocks divide their axes, so a ragged axis gets shorter ones.
Ints even_blocks(const StoredWeight& stored) {
  Ints block = stored.block;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    const int64_t size = stored.elements.shape()[axis];
    if (block[axis] < size) block[axis] = std::gcd(block[axis], size);
  }
  return block;
}

// Nothing if it is all zeros, and floats if it does not fit in `bits`.
Tensor stored_zero(const Tensor& zero, int bits) {
  if (is_float(zero.dtype())) {
    for (int64_t i = 0; i < zero.size(); ++i) {
      if (zero.at(i) != 0) return zero;
    }
    return {};
  }
  const auto [low, high] = range_of(zero);
  if (low == 0 && high == 0) return {};
  const int lowest = zero.dtype() == DType::kI8 ? -(1 << (bits - 1)) : 0;
  return low >= lowest && high < lowest + (1 << bits) ? zero.packed(bits) : zero.cast(DType::kF32);
}

Weight with_scales(const StoredWeight& stored, const Ints& block, int bits) {
  const auto for_each_block = [&](const Tensor& parameters) {
    return refine_blocks(broadcast_tensor(parameters, stored.block_counts()),
                         stored.elements.shape(), stored.block, block);
  };
  return {.data = stored.elements.packed(bits),
          .scale = for_each_block(stored.scale),
          .zero = stored_zero(for_each_block(stored.zero), bits)};
}

bool is_per_channel(const StoredWeight& stored) {
  const std::optional<int> axis = channel_axis(stored.block_counts());
  return axis && (*axis < 0 || stored.block[*axis] == 1);
}

// The operands with which ordinary operations expand a weight.
struct ScaledCodes {
  Var codes;
  Var scale;
  Var zero;
};

ScaledCodes split_for_scaling(const Site& site, const StoredWeight& stored) {
  const Tensor zero = stored_zero(stored.zero, 8);
  const Var scale = site.mil.constant(stored.scale, site.float_type);
  if (!zero.defined() || zero.size() == 1) {
    const Weight shifted = as_palette(site, stored.elements, 1, zero.defined() ? zero.at(0) : 0);
    return {weight_var(site, shifted, site.float_type), scale, like(scale, 0)};
  }
  const Var zeros = is_float(zero.dtype()) ? site.mil.constant(zero, site.float_type)
                                           : code_values(site, stored.zero);
  return {code_values(site, stored.elements), scale, zeros};
}

Var scale_codes(const Site& site, const StoredWeight& stored) {
  const auto [codes, scale, zero] = split_for_scaling(site, stored);
  return scale_blocks(codes, scale, zero, stored.block);
}

Lowered lower_for_ios18(const Site& site, const StoredWeight& stored) {
  constexpr int64_t kFewestInBlock = 8;  // With fewer, the scales rival the codes in size.
  const Ints block = even_blocks(stored);
  const bool is_ragged = block != stored.block;
  if (is_ragged && element_count(block) < kFewestInBlock) {
    return computed_each_run(site, scale_codes(site, stored),
                             "Core ML's blocks must divide their axes", "");
  }
  const int bits = stored.bits() <= 4 ? 4 : 8;
  const Var value = weight_var(site, with_scales(stored, block, bits));
  if (bits > stored.bits() || !is_ragged) {
    return with_growth(site, value, bits, "Core ML scales only 4-bit and 8-bit integers", "");
  }
  return with_remark(
      site, value,
      {.id = "weights-grow",
       .cause = format_text("scales are repeated for blocks of {} rather than {}, because Core "
                            "ML's blocks must divide their axes",
                            element_count(block), element_count(stored.block))});
}

// Core ML wants just as many entries as the indices can name.
Tensor with_entry_count(const Tensor& palettes, int64_t count) {
  const int axis = palettes.rank() - 2;
  const int64_t entries = palettes.shape()[axis];
  if (entries == count) return palettes;
  Ints picked = axis_range(0, count);
  for (int64_t& entry : picked) entry = std::min(entry, entries - 1);
  return eval::evaluate(Gather{.axis = axis}, Tensors{palettes, Tensor::of({count}, picked)})[0];
}

// Looks the indices up in all the palettes laid end to end.
Var gather_entries(const Site& site, const Weight& weight) {
  MilBuilder& mil = site.mil;
  const Ints& sizes = weight.palettes.shape();
  const Ints& shape = weight.data.shape();
  const int rank = weight.data.rank();
  const int64_t entries = sizes[rank], width = sizes.back();
  Shape split, groups;
  for (int axis = 0; axis < rank; ++axis) {
    split.insert(split.end(), {sizes[axis], shape[axis] / sizes[axis]});
    groups.insert(groups.end(), {sizes[axis], 1});
  }
  Ints starts = axis_range(0, groups.element_count().value());
  for (int64_t& start : starts) start *= entries;
  const Var rows = reshape(cast(code_values(site, weight.data), DType::kI32), split) +
                   reshape(mil.ints(starts), groups);
  const Tensor table = weight.palettes.reshaped({std::ssize(starts) * entries, width});
  const Var vectors = gather(mil.constant(table, site.float_type), 0, flatten(rows));
  const Shape all = shape;
  const int cut = weight.vector_axis + 1;
  const Shape parts = {all.before(cut).element_count(), all.from(cut).element_count(), width};
  return transpose(reshape(vectors, parts), {0, 2, 1});
}

Lowered lower_depalettize(const Depalettize& op, const Site& site) {
  if (!std::ranges::all_of(site.node.inputs(), &Value::constant)) {
    return decline("Core ML has palettes only for constants");
  }
  const Tensor& indices = *site.node.input(0).constant();
  const Tensor& palettes = *site.node.input(1).constant();
  const int64_t entries = std::min<int64_t>(palettes.shape().end()[-2], 1 << bits_of(indices));
  if (entries < 1 << bits_of(indices) && range_of(indices).second >= entries) {
    return decline("an index is outside its palette");
  }
  if (site.is_dry_run) return site.mil.full(site.shape(), 1, DType::kF32);
  if (!can_stay_compressed(site)) return expand_to_floats(site);

  const int needed = static_cast<int>(std::bit_width(static_cast<uint64_t>(entries - 1)));
  const int bits = index_bits(site, needed);
  const Weight weight{.data = indices.packed(bits),
                      .palettes = with_entry_count(palettes, 1 << bits),
                      .vector_axis = op.vector_axis};
  if (!site.mil.supports(oldest_opset(weight))) {
    return computed_each_run(site, gather_entries(site, weight),
                             "before iOS 18 a weight has one palette, of single numbers",
                             kForIos18);
  }
  return with_growth(site, weight_var(site, weight), bits,
                     "the target has no palettes of their size", needed == 3 ? kForIos18 : "");
}

}  // namespace

Tensor broadcast_tensor(const Tensor& tensor, const Ints& shape) {
  Ints aligned(shape.size() - tensor.rank(), 1);
  aligned.insert(aligned.end(), tensor.shape().begin(), tensor.shape().end());
  if (aligned == shape) return tensor.reshaped(shape);
  Ints strides = dense_strides(aligned);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (aligned[axis] == 1) strides[axis] = 0;
  }
  return strided_copy(tensor, shape, strides);
}

std::optional<Lowered> adjust_palettized(const Site& site, BinaryKind kind, const Var& x,
                                         const Var& y) {
  const Weight* weight = x.weight();
  const bool shifts = kind == BinaryKind::kSub;
  if (!weight || !weight->palettes.defined() || !weight->permutation.empty() || !x.is_constant() ||
      broadcast_shapes(x.shape, y.shape) != x.shape ||
      (shifts ? weight->scale.defined() : kind != BinaryKind::kMul)) {
    return std::nullopt;
  }
  const std::optional<Tensor> given = with_rank(y, x.rank()).elements();
  if (!given) return std::nullopt;
  if (!site.mil.supports(Opset::kCoreML8)) {
    return computed_each_run(site, shifts ? x - y : x * y, "before iOS 18 a palette has no scales",
                             kForIos18);
  }
  Weight adjusted = *weight;
  if (shifts) {
    adjusted.zero = *given;
    adjusted.scale = Tensor::full(DType::kF32, given->shape(), 1);
  } else if (!weight->scale.defined()) {
    adjusted.scale = *given;
  } else if (weight->scale.shape() == given->shape()) {
    const Tensors factors = {weight->scale.cast(DType::kF32), given->cast(DType::kF32)};
    adjusted.scale = eval::evaluate(Binary{BinaryKind::kMul}, factors)[0];
  } else {
    return std::nullopt;
  }
  return Var{x.mil, x.dtype, x.shape, std::move(adjusted)};
}

std::optional<Var> gather_from_codes(const Site& site, int axis, const Var& indices,
                                     bool validate) {
  const Value table = site.node.input(0);
  if (site.is_dry_run || !site.mil.supports(Opset::kCoreML6) || table.rank() > kMaxMilRank) {
    return std::nullopt;
  }
  if (const Tensor* codes = table.constant()) {
    // As integers, each would take 32 bits.
    if (!is_byte_coded(*codes) || codes->size() < kFewestInAWeight) return std::nullopt;
    return cast(gather(code_values(site, *codes), axis, indices, validate), DType::kI32);
  }
  const std::optional<StoredWeight> stored = stored_weight(table);
  if (site.held(0).weight() || !stored || stored->kind != StoredWeight::Kind::kAffine ||
      !is_byte_coded(stored->elements) || table.shape() != Shape(stored->elements.shape()) ||
      stored->dtype != table.dtype() || stored->block[axis] != 1 || table.dim(axis) == 1) {
    return std::nullopt;
  }
  const auto rows_of = [&](const Var& part) {
    const Var whole = with_rank(part, table.rank());
    return whole.dim(axis) == 1 ? whole : gather(whole, axis, flatten(indices), validate);
  };
  const auto [codes, scale, zero] = split_for_scaling(site, *stored);
  return scale_blocks(rows_of(codes), rows_of(scale), rows_of(zero), stored->block);
}

// An axis of several blocks is padded to whole ones and split in two, so the parameters broadcast.
Var scale_blocks(const Var& x, const Var& scale, const Var& zero, const Ints& block) {
  if (block.empty()) return (x - zero) * scale;
  const Var scales = with_rank(scale, x.rank()), zeros = with_rank(zero, x.rank());
  Shape padding, split, scale_shape, zero_shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    const bool is_split = block[axis] > 1 && (scales.dim(axis) != 1 || zeros.dim(axis) != 1);
    split.push_back(is_split ? ceil_div(size, block[axis]) : size);
    padding.push_back(is_split ? split.back() * block[axis] - size : Dim(0));
    scale_shape.push_back(scales.dim(axis));
    zero_shape.push_back(zeros.dim(axis));
    if (!is_split) continue;
    split.push_back(block[axis]);
    scale_shape.push_back(1);
    zero_shape.push_back(1);
  }
  const Shape origin(x.rank(), 0);
  const Var padded = pad(x, origin, padding, 0);
  const Var scaled =
      (reshape(padded, split) - reshape(zeros, zero_shape)) * reshape(scales, scale_shape);
  return slice(reshape(scaled, padded.shape), origin, x.shape, Ints(x.rank(), 1));
}

Lowered lower_affine_weight(const Dequantize& op, const Site& site) {
  if (site.is_dry_run) return site.mil.full(site.shape(), 1, DType::kF32);
  if (!can_stay_compressed(site)) return expand_to_floats(site);
  const auto [x, scale, zero] = site.node.inputs<3>();
  const StoredWeight stored =
      affine_weight(op.block, *x.constant(), *scale.constant(), *zero.constant());
  const bool has_one_scale = element_count(stored.block_counts()) == 1;
  const bool has_blocks = site.mil.supports(Opset::kCoreML8);
  if (has_one_scale && stored.bits() < 8 && !(has_blocks && stored.bits() == 4)) {
    const Weight weight = as_palette(site, stored.elements, stored.scale.at(0), stored.zero.at(0));
    return with_growth(site, weight_var(site, weight), bits_of(weight.data),
                       "the target has no integers of their width",
                       stored.bits() == 3 ? kForIos18 : "");
  }
  if (has_blocks) return lower_for_ios18(site, stored);
  if (is_per_channel(stored)) {
    return with_growth(site, weight_var(site, with_scales(stored, stored.block, 8)), 8,
                       "before iOS 18 Core ML scales only 8-bit integers",
                       stored.bits() <= 4 ? "⟦min_os=ios18⟧ keeps them in 4 bits" : "");
  }
  return computed_each_run(site, scale_codes(site, stored),
                           "before iOS 18 Core ML has no scales for blocks", kForIos18);
}

void add_stored_weight_lowerings(LoweringTable& table) { table.add(lower_depalettize); }

}  // namespace pippin::coreml
