// Reading protobuf without a schema or a copy. Malformed data throws an Error that gives the field
// and its offset in the file.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace pippin::protobuf {

// The encoding of one message, and where in the file it starts.
struct Encoded {
  std::string_view bytes;
  size_t offset = 0;
};

// Steps through the fields of a message. Each getter checks the field's wire type, and a field that
// no getter reads is skipped. The names of the message's type and of a field are only for errors.
class FieldReader {
 public:
  explicit FieldReader(Encoded message, const char* type = nullptr)
      : reader_(message.bytes.data(), message.bytes.size()),
        end_(message.offset + message.bytes.size()),
        type_(type) {}

  bool next();
  int number() const { return number_; }
  size_t offset() const { return field_offset_; }
  bool is_delimited() const { return wire_type_ == WireType::length_delimited; }

  int64_t integer(const char* name = nullptr);
  float real(const char* name = nullptr);
  Encoded message(const char* name = nullptr);
  std::string_view text(const char* name = nullptr) { return message(name).bytes; }

  // Repeated fields, packed or not.
  void append_integers(const char* name, Ints& values);
  std::string_view fixed_width_bytes(const char* name, size_t width);

 private:
  using WireType = protozero::pbf_wire_type;

  void expect(const char* name, WireType type);
  void skip();
  Encoded take(uint64_t size);
  uint64_t varint(std::string_view& bytes) const;
  [[noreturn]] void corrupt(std::string_view cause) const;

  protozero::pbf_reader reader_;
  size_t end_;  // Of the message, in the file.
  size_t field_offset_ = 0;
  const char* type_;
  const char* name_ = nullptr;
  int number_ = 0;
  WireType wire_type_ = WireType::unknown;
  bool unread_ = false;
};

// A message whose fields can be read in any order, by number. An absent field reads as zero or
// empty, as protobuf has it.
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
  struct Field {
    int number;
    size_t offset;
    std::string_view contents;  // Null unless it is length-delimited, as most fields are.
  };

  Message(const Bytes& file, Encoded message);

  const Field* last(int field) const;
  Encoded contents(const Field* field) const;
  FieldReader reader_at(const Field& field) const;

  const Bytes* file_;
  std::vector<Field> fields_;
};

}  // namespace pippin::protobuf
