#include "runtime/cpu/integer/weights.h"

#include <algorithm>

namespace pippin::cpu {
namespace {

// The value that all elements have, if they do.
std::optional<float> common_value(const Tensor& tensor) {
  constexpr int64_t kPiece = 1024;
  const auto first = static_cast<float>(tensor.at(0));
  for (int64_t done = 0; done < tensor.size(); done += kPiece) {
    float piece[kPiece];
    const int64_t count = std::min(kPiece, tensor.size() - done);
    tensor.read(done, count, DType::kF32, piece);
    if (std::count(piece, piece + count, first) != count) return std::nullopt;
  }
  return first;
}

}  // namespace

std::optional<IntegerWeight> IntegerWeight::of(Value value, bool depth_first) {
  const std::optional<StoredWeight> stored = stored_weight(value);
  const Ints shape = value.shape().to_ints();
  if (!stored || stored->kind != StoredWeight::Kind::kAffine || stored->elements.shape() != shape ||
      size_of(stored->elements.dtype()) != 1) {
    return std::nullopt;
  }
  IntegerWeight weight;
  weight.stored_ = *stored;
  weight.depth_first_ = depth_first;
  weight.columns_ = shape[depth_first];
  weight.depth_ = element_count(shape) / weight.columns_;
  weight.taps_ = weight.depth_ / shape[!depth_first];
  weight.block_ = weight.depth_;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (axis == int{depth_first} || stored->block[axis] >= shape[axis]) continue;
    if (value.rank() != 2) return std::nullopt;
    weight.block_ = stored->block[axis];
  }

  const int levels = 1 << weight.bits(), room = weight.bits() <= 4 ? 8 : 128;
  const int lowest = is_unsigned(stored->elements.dtype()) ? 0 : -levels / 2;
  const std::optional<float> zero = common_value(stored->zero);
  const bool can_centre = zero && *zero <= static_cast<float>(lowest + room) &&
                          *zero >= static_cast<float>(lowest + levels - room) &&
                          *zero == static_cast<float>(static_cast<int>(*zero));
  weight.centre_ = can_centre ? static_cast<int>(*zero) : lowest + levels / 2;
  weight.has_offsets_ = !can_centre;
  return weight;
}

float IntegerWeight::parameter(const Tensor& tensor, int64_t column, int64_t at) const {
  const int rank = stored_.elements.rank(), added = rank - tensor.rank();
  int64_t index = 0;
  for (int axis = added; axis < std::min(rank, 2); ++axis) {
    const int64_t size = tensor.shape()[axis - added];
    const int64_t position = axis == int{depth_first_} ? column : at;
    index = index * size + (size == 1 ? 0 : position / stored_.block[axis]);
  }
  float value = 0;
  tensor.read(index, 1, DType::kF32, &value);
  return value;
}

void IntegerWeight::read_columns(int64_t first, int64_t count, int8_t* codes) const {
  const Tensor& elements = stored_.elements;
  const int64_t depth = depth_, taps = taps_, channels = depth / taps;
  if (depth_first_) {
    std::vector<int8_t> row(count);
    for (int64_t k = 0; k < depth; ++k) {
      elements.read(k * columns_ + first, count, elements.dtype(), row.data());
      int8_t* to = codes + k;
      for (const int8_t code : row) *std::exchange(to, to + depth) = code;
    }
  } else if (taps > 1) {
    std::vector<int8_t> column(depth);
    for (int64_t c = 0; c < count; ++c) {
      elements.read((first + c) * depth, depth, elements.dtype(), column.data());
      int8_t* to = codes + c * depth;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int8_t* from = column.data() + tap;
        for (int64_t channel = 0; channel < channels; ++channel) *to++ = from[channel * taps];
      }
    }
  } else {
    elements.read(first * depth, count * depth, elements.dtype(), codes);
  }
  if (const int centre = centre_; centre != 0) {
    for (int64_t i = 0; i < count * depth; ++i) codes[i] = static_cast<int8_t>(codes[i] - centre);
  }
}

}  // namespace pippin::cpu
