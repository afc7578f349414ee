#include "frontends/onnx/wire.h"

#include <cstring>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "base/require.h"

namespace pippin::onnx {
namespace {

constexpr auto kVarint = static_cast<uint32_t>(protozero::pbf_wire_type::varint);
constexpr auto kFixed64 = static_cast<uint32_t>(protozero::pbf_wire_type::fixed64);
constexpr auto kDelimited = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
constexpr auto kFixed32 = static_cast<uint32_t>(protozero::pbf_wire_type::fixed32);

}  // namespace

bool FieldReader::next() {
  if (unread_) payload();
  if (position_ == message_.bytes.size()) return false;
  field_start_ = position_;
  name_ = nullptr;
  number_ = 0;
  const uint64_t key = varint(message_.bytes.size());
  if (key < 8 || key > UINT32_MAX) corrupt("has no valid number");
  number_ = static_cast<uint32_t>(key >> 3);
  wire_type_ = key & 7;
  unread_ = true;
  return true;
}

int64_t FieldReader::integer(const char* name) {
  expect(name, kVarint);
  return static_cast<int64_t>(varint(message_.bytes.size()));
}

float FieldReader::real(const char* name) {
  expect(name, kFixed32);
  float value;
  std::memcpy(&value, payload().bytes.data(), sizeof value);
  return value;
}

Encoded FieldReader::message(const char* name) {
  expect(name, kDelimited);
  return payload();
}

void FieldReader::append_integers(const char* name, std::vector<int64_t>& values) {
  if (wire_type_ != kDelimited) return values.push_back(integer(name));
  const size_t size = text(name).size();
  const size_t end = position_;
  position_ -= size;
  while (position_ < end) values.push_back(static_cast<int64_t>(varint(end)));
}

std::string_view FieldReader::fixed_width_bytes(const char* name, size_t width) {
  if (wire_type_ != kDelimited) expect(name, width == 4 ? kFixed32 : kFixed64);
  name_ = name;
  const std::string_view bytes = payload().bytes;
  if (bytes.size() % width != 0) corrupt("ends in the middle of a number");
  return bytes;
}

void FieldReader::expect(const char* name, uint32_t wire_type) {
  name_ = name;
  unread_ = false;
  if (wire_type_ != wire_type) {
    corrupt(format_text("has wire type {} where {} is expected", wire_type_, wire_type));
  }
}

uint64_t FieldReader::varint(size_t end) {
  const char* const begin = message_.bytes.data();
  const char* cursor = begin + position_;
  try {
    const uint64_t value = protozero::decode_varint(&cursor, begin + end);
    position_ = cursor - begin;
    return value;
  } catch (const protozero::exception&) {
    corrupt("has a number that does not end");
  }
}

Encoded FieldReader::take(uint64_t size) {
  const size_t left = message_.bytes.size() - position_;
  if (size > left) corrupt(format_text("needs {} bytes, but only {} are left", size, left));
  const Encoded part{message_.bytes.substr(position_, size), message_.offset + position_};
  position_ += size;
  return part;
}

Encoded FieldReader::payload() {
  unread_ = false;
  switch (wire_type_) {
    case kVarint: varint(message_.bytes.size()); return {};
    case kFixed64: return take(8);
    case kDelimited: return take(varint(message_.bytes.size()));
    case kFixed32: return take(4);
    default: corrupt(format_text("has the unknown wire type {}", wire_type_));
  }
}

void FieldReader::corrupt(const std::string& cause) const {
  const std::string field = name_     ? format_text("field '{}'", name_)
                            : number_ ? format_text("field {}", number_)
                                      : "a field";
  fail(
      "the file is truncated or corrupt at byte {}: {} of {} {}\n"
      "  help: download or export the model again",
      message_.offset + field_start_, field, type_, cause);
}

}  // namespace pippin::onnx
