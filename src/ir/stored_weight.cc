#include "ir/stored_weight.h"

#include <algorithm>

#include "base/convert.h"
#include "base/require.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/layout.h"
#include "ir/ops/quantize.h"

namespace pippin {
namespace {

// The size of a tensor along an axis of one of `rank`, to which it broadcasts.
int64_t size_along(const Tensor& tensor, int axis, int rank) {
  const int own_axis = axis - (rank - tensor.rank());
  return own_axis < 0 ? 1 : tensor.shape()[own_axis];
}

// Elements that follow one another, and where their parameters begin.
struct BlockRun {
  int64_t length = 0;
  int64_t block = 0;  // Counted through all of them.
  int64_t scale = 0;
  int64_t zero = 0;
  int varying_axis = -1;  // If there is one, each element has parameters of its own.
};

// The axes after `last` lie in one block, and have `inner` elements.
BlockRun run_at(const StoredWeight& weight, int last, int64_t inner, int64_t index) {
  const Ints& shape = weight.elements.shape();
  const int rank = weight.elements.rank();
  BlockRun run{.length = inner - index % inner};
  int64_t blocks = 1, scales = 1, zeros = 1;
  index /= inner;
  for (int axis = last; axis >= 0; index /= shape[axis--]) {
    const int64_t position = index % shape[axis], size = weight.block[axis];
    const int64_t block = position / size;
    if (axis == last) {
      if (size == 1 && inner == 1) run.varying_axis = axis;
      const int64_t end = run.varying_axis == axis ? shape[axis] : (block + 1) * size;
      run.length += (std::min(end, shape[axis]) - position - 1) * inner;
    }
    run.block += block * std::exchange(blocks, blocks * ceil_div(shape[axis], size));
    if (weight.kind != StoredWeight::Kind::kAffine) continue;
    const int64_t scale_count = size_along(weight.scale, axis, rank);
    const int64_t zero_count = size_along(weight.zero, axis, rank);
    run.scale += block % scale_count * std::exchange(scales, scales * scale_count);
    run.zero += block % zero_count * std::exchange(zeros, zeros * zero_count);
  }
  return run;
}

constexpr int64_t kLongestRun = 256;

// `count` parameters from `first` on, or one that many times.
void read_parameters(const Tensor& tensor, int64_t first, bool varies, int64_t count, float* to) {
  tensor.read(first, varies ? count : 1, DType::kF32, to);
  if (!varies) std::fill_n(to + 1, count - 1, to[0]);
}

void shift_and_scale(const StoredWeight& weight, const BlockRun& run, float* values) {
  const auto read = [&](const Tensor& tensor, int64_t first, float* to) {
    const bool varies =
        run.varying_axis >= 0 && size_along(tensor, run.varying_axis, weight.elements.rank()) > 1;
    read_parameters(tensor, first, varies, run.length, to);
  };
  float scales[kLongestRun], zeros[kLongestRun];
  read(weight.scale, run.scale, scales);
  read(weight.zero, run.zero, zeros);
  for (int64_t i = 0; i < run.length; ++i) values[i] = (values[i] - zeros[i]) * scales[i];
  if (weight.dtype == DType::kF32 || weight.dtype == DType::kF64) return;
  convert_elements(values, DType::kF32, scales, weight.dtype, run.length);
  convert_elements(scales, weight.dtype, values, DType::kF32, run.length);
}

void look_up_entries(const StoredWeight& weight, const BlockRun& run, float* values) {
  const int64_t entries = weight.palettes.shape().end()[-2];
  float palette[256];
  for (int64_t i = 0; i < run.length; ++i) {
    if (i == 0 || run.varying_axis >= 0) {
      weight.palettes.read((run.block + i) * entries, std::min<int64_t>(entries, 256), DType::kF32,
                           palette);
    }
    const auto index = static_cast<int>(values[i]);
    if (index >= entries) fail("index {} is outside a palette of {} entries", index, entries);
    values[i] = palette[index];
  }
}

}  // namespace

int StoredWeight::bits() const {
  return elements.packed_bits() ? elements.packed_bits() : 8 * size_of(elements.stored_dtype());
}

Ints StoredWeight::block_counts() const {
  Ints counts = elements.shape();
  for (size_t axis = 0; axis < counts.size(); ++axis)
    counts[axis] = ceil_div(counts[axis], block[axis]);
  return counts;
}

int64_t StoredWeight::byte_size() const {
  size_t bytes = 0;
  for (const Tensor* part : {&elements, &scale, &zero, &palettes}) {
    if (part->defined()) bytes += part->stored_data().size();
  }
  return static_cast<int64_t>(bytes);
}

void StoredWeight::read(int64_t first, int64_t count, float* values) const {
  elements.read(first, count, DType::kF32, values);
  if (kind == Kind::kFloats) return;
  int last = elements.rank() - 1;
  int64_t inner = 1;
  for (; last >= 0 && block[last] >= elements.shape()[last]; --last)
    inner *= elements.shape()[last];
  for (int64_t done = 0; done < count;) {
    BlockRun run = run_at(*this, last, inner, first + done);
    run.length = std::min({run.length, count - done, kLongestRun});
    (kind == Kind::kAffine ? shift_and_scale : look_up_entries)(*this, run, values + done);
    done += run.length;
  }
}

StoredWeight affine_weight(const Ints& block, const Tensor& x, const Tensor& scale,
                           const Tensor& zero) {
  Ints sizes = block.empty() ? Ints(x.rank(), 1) : block;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (size_along(scale, axis, x.rank()) == 1 && size_along(zero, axis, x.rank()) == 1) {
      sizes[axis] = std::max<int64_t>(x.shape()[axis], 1);
    }
  }
  return {.kind = StoredWeight::Kind::kAffine,
          .dtype = scale.dtype(),
          .elements = x,
          .block = sizes,
          .scale = scale,
          .zero = zero};
}

StoredWeight palette_weight(const Tensor& indices, const Tensor& palettes) {
  PIPPIN_CHECK(palettes.shape().back() == 1);
  Ints block = indices.shape();
  for (int axis = 0; axis < indices.rank(); ++axis) {
    block[axis] = std::max<int64_t>(block[axis] / palettes.shape()[axis], 1);
  }
  return {.kind = StoredWeight::Kind::kPalette,
          .dtype = palettes.dtype(),
          .elements = indices,
          .block = block,
          .palettes = palettes};
}

std::optional<StoredWeight> stored_weight(Value value) {
  if (!is_float(value.dtype()) || value.dtype() == DType::kF64) return std::nullopt;
  Node node = value.producer();
  while (node.as<Reshape>() ||
         (node.as<Cast>() && node.result().dtype() == DType::kF32 &&
          is_float(node.input(0).dtype()) && node.input(0).dtype() != DType::kF64)) {
    value = node.input(0);
    node = value.producer();
  }
  if (const Tensor* floats = value.constant()) {
    return StoredWeight{.dtype = floats->dtype(), .elements = *floats};
  }
  if (!std::ranges::all_of(node.inputs(), &Value::constant)) return std::nullopt;
  const auto operand = [&](int index) { return *node.input(index).constant(); };
  if (const auto* op = node.as<Dequantize>()) {
    return affine_weight(op->block, operand(0), operand(1), operand(2));
  }
  if (node.as<Depalettize>() && operand(1).shape().back() == 1) {
    return palette_weight(operand(0), operand(1));
  }
  return std::nullopt;
}

}  // namespace pippin
