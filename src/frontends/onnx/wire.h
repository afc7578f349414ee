// Reading protobuf fields, with errors that give the byte offset and the field.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pippin::onnx {

// The encoding of one message, and where in the file it starts.
struct Encoded {
  std::string_view bytes;
  size_t offset = 0;
};

// Steps through the fields of a message. Each getter takes the field's name, for errors, and
// checks its wire type. A field that no getter reads is skipped.
class FieldReader {
 public:
  FieldReader(Encoded message, const char* type) : message_(message), type_(type) {}

  bool next();
  uint32_t number() const { return number_; }

  int64_t integer(const char* name);
  float real(const char* name);
  Encoded message(const char* name);
  std::string_view text(const char* name) { return message(name).bytes; }

  // Repeated fields, packed or not.
  void append_integers(const char* name, std::vector<int64_t>& values);
  std::string_view fixed_width_bytes(const char* name, size_t width);

 private:
  void expect(const char* name, uint32_t wire_type);
  uint64_t varint(size_t end);
  Encoded take(uint64_t size);
  Encoded payload();
  [[noreturn]] void corrupt(const std::string& cause) const;

  Encoded message_;
  const char* type_;
  const char* name_ = nullptr;
  size_t position_ = 0;
  size_t field_start_ = 0;
  uint32_t number_ = 0;
  uint32_t wire_type_ = 0;
  bool unread_ = false;
};

}  // namespace pippin::onnx
