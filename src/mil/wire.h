// Reading protobuf messages by field number, without a copy.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace pippin::mil {

// One message, split into its fields. An absent field reads as zero or empty, as protobuf has it.
// Malformed data throws an Error that gives the field and its offset.
class Message {
 public:
  explicit Message(const Bytes& file);  // `file` must outlive this and the messages within it.
  explicit Message(Bytes&&) = delete;

  bool has(int field) const;
  // The first field numbered `least` or more, which is how a `oneof` is told; 0 if there is none.
  int choice(int least = 1) const;

  int64_t integer(int field) const;
  bool flag(int field) const { return integer(field) != 0; }
  float real(int field) const;
  std::string text(int field) const;
  Bytes bytes(int field) const;
  Message message(int field) const;

  // Repeated fields, packed or not.
  Ints integers(int field) const;
  Tensor reals(int field, DType dtype = DType::kF32) const;  // A vector of f32 or f64.
  std::vector<std::string> texts(int field) const;
  std::vector<Message> messages(int field) const;

 private:
  enum class Encoding : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  struct Field {
    int number;
    Encoding encoding;
    std::string_view data;
  };

  Message(const Bytes& file, std::string_view data);

  std::string_view last(int field, Encoding encoding) const;
  std::string_view contents(const Field& field, Encoding encoding) const;
  [[noreturn]] void fail_at(const char* position, int field, std::string_view fault) const;

  const Bytes* file_;
  std::vector<Field> fields_;
};

}  // namespace pippin::mil
