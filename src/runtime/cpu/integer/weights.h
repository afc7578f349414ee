// Reading a quantized weight a few output channels at a time, to pack it.
#pragma once

#include <optional>
#include <vector>

#include "ir/stored_weight.h"

namespace pippin::cpu {

// A weight of 8 bits or fewer, as a matrix: a column for each output channel.
class IntegerWeight {
 public:
  // Nothing unless it is stored so. With `depth_first`, its shape is [depth, columns]. Otherwise it
  // is [columns, channels, taps...], and the depth runs over [tap][channel].
  static std::optional<IntegerWeight> of(Value weight, bool depth_first);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int bits() const { return stored_.bits(); }

  // How much of a column shares a scale: all of `depth()`, or else the weight is a plain matrix.
  int64_t block() const { return block_; }
  bool has_whole_zeros() const { return is_integer(stored_.zero.dtype()); }

  // Codes are read less a centre, so that they are signed, and fit four bits if they did before.
  // Most zero points are that centre, and then `has_offsets` is false.
  bool has_offsets() const { return has_offsets_; }
  void read_columns(int64_t first, int64_t count, int8_t* codes) const;

  // A weight is (its code as read + offset) * scale.
  float scale(int64_t column, int64_t at = 0) const { return parameter(stored_.scale, column, at); }
  float offset(int64_t column, int64_t at = 0) const {
    return static_cast<float>(centre_) - parameter(stored_.zero, column, at);
  }

 private:
  float parameter(const Tensor& tensor, int64_t column, int64_t at) const;

  StoredWeight stored_;
  bool depth_first_ = false;
  int64_t depth_ = 0, columns_ = 0, taps_ = 1, block_ = 0;
  int centre_ = 0;
  bool has_offsets_ = false;
};

}  // namespace pippin::cpu
