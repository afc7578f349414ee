// Reads a FlatBuffer by field number, verifying each step as it is taken.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace pippin::torch {

// An absent field is zero or empty, and so is every field of an absent table. A union takes two
// numbers: its type, then its table. Damage is an Error that gives the offset.
class FlatTable {
 public:
  FlatTable() = default;
  static FlatTable root(const Bytes& buffer);

  explicit operator bool() const { return position_ != 0; }

  template <class T>
  T scalar(int field) const {
    const uint64_t position = locate(field, sizeof(T));
    return position == 0 ? T{} : buffer_.load<T>(position);
  }

  // A vector of T, each converted to As.
  template <class T, class As = int64_t>
  std::vector<As> scalars(int field) const {
    const Bytes elements = counted_bytes(field, sizeof(T));
    std::vector<As> values;
    for (size_t i = 0; i < elements.size(); i += sizeof(T)) values.push_back(elements.load<T>(i));
    return values;
  }

  Bytes bytes(int field, size_t element_size = 1) const;
  std::string_view text(int field) const { return counted_bytes(field, 1).view(); }
  FlatTable table(int field) const;
  std::vector<FlatTable> tables(int field) const;

 private:
  FlatTable at(uint64_t position) const;
  Bytes counted_bytes(int field, size_t element_size) const;
  uint64_t locate(int field, size_t size) const;
  uint64_t follow(uint64_t position) const;

  Bytes buffer_;
  uint64_t position_ = 0;
  // Tables may share lists and text, so a small file could spell a huge program. This is how many
  // more bytes of those may be read from the whole buffer.
  std::shared_ptr<uint64_t> budget_;
};

}  // namespace pippin::torch
