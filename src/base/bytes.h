#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "base/tensor.h"

namespace pippin {

// Read-only bytes that keep their memory alive: a mapped file, a part of one, or a string.
// Every access is bounds-checked and throws an Error that gives the offset.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string contents);

  // Throws an Error, without the path, if this is not a readable regular file.
  static Bytes map_file(const std::string& path);

  std::string_view view() const { return view_; }
  const char* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }

  Bytes slice(uint64_t offset, uint64_t size) const;
  Bytes slice(std::string_view part) const;  // `part` must point into this.

  // The little-endian value at `offset`.
  template <class T>
  T load(uint64_t offset) const {
    T value;
    std::memcpy(&value, slice(offset, sizeof(T)).data(), sizeof(T));
    return value;
  }

  // These bytes as a tensor, without a copy. Throws unless the size is exactly right.
  Tensor as_tensor(DType dtype, Ints shape) const;
  Tensor as_packed_tensor(DType dtype, Ints shape, int bits) const;

 private:
  Bytes(std::string_view view, std::shared_ptr<const void> owner);

  std::string_view view_;
  std::shared_ptr<const void> owner_;
};

}  // namespace pippin
