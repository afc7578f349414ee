#include "io/protobuf.h"

#include <algorithm>
#include <cstring>

#include "base/require.h"

namespace pippin::protobuf {
namespace {

std::string_view unread_bytes(const protozero::pbf_reader& reader) {
  return {reader.data().data(), reader.length()};
}

}  // namespace

bool FieldReader::next() {
  if (unread_) skip();
  field_offset_ = end_ - reader_.length();
  name_ = nullptr;
  number_ = 0;
  try {
    unread_ = reader_.next();
  } catch (const protozero::exception&) {
    corrupt("has no valid number and wire type");
  }
  number_ = static_cast<int>(reader_.tag());
  wire_type_ = reader_.wire_type();
  return unread_;
}

int64_t FieldReader::integer(const char* name) {
  expect(name, WireType::varint);
  try {
    return reader_.get_int64();
  } catch (const protozero::exception&) {
    corrupt("has a number that does not end");
  }
}

float FieldReader::real(const char* name) {
  expect(name, WireType::fixed32);
  float value;
  std::memcpy(&value, take(sizeof value).bytes.data(), sizeof value);
  return value;
}

Encoded FieldReader::message(const char* name) {
  expect(name, WireType::length_delimited);
  // protozero would keep only the low 32 bits of the length, and a model can be longer.
  std::string_view rest = unread_bytes(reader_);
  const uint64_t size = varint(rest);
  reader_ = protozero::pbf_reader(rest.data(), rest.size());
  return take(size);
}

void FieldReader::append_integers(const char* name, Ints& values) {
  if (!is_delimited()) return values.push_back(integer(name));
  for (std::string_view packed = text(name); !packed.empty();) {
    values.push_back(static_cast<int64_t>(varint(packed)));
  }
}

std::string_view FieldReader::fixed_width_bytes(const char* name, size_t width) {
  if (!is_delimited()) {
    expect(name, width == 4 ? WireType::fixed32 : WireType::fixed64);
    return take(width).bytes;
  }
  const std::string_view packed = text(name);
  if (packed.size() % width != 0) corrupt("ends in the middle of a number");
  return packed;
}

void FieldReader::expect(const char* name, WireType type) {
  name_ = name;
  unread_ = false;
  if (wire_type_ != type) {
    corrupt(format_text("has wire type {} where {} is expected", static_cast<int>(wire_type_),
                        static_cast<int>(type)));
  }
}

void FieldReader::skip() {
  switch (wire_type_) {
    case WireType::varint: integer(); break;
    case WireType::length_delimited: message(); break;
    default: take(wire_type_ == WireType::fixed32 ? 4 : 8);
  }
}

Encoded FieldReader::take(uint64_t size) {
  const std::string_view rest = unread_bytes(reader_);
  if (size > rest.size()) {
    corrupt(format_text("needs {} bytes, but only {} are left", size, rest.size()));
  }
  reader_ = protozero::pbf_reader(rest.data() + size, rest.size() - size);
  return {rest.substr(0, size), end_ - rest.size()};
}

// Removes it from the front of `bytes`.
uint64_t FieldReader::varint(std::string_view& bytes) const {
  const char* cursor = bytes.data();
  try {
    const uint64_t value = protozero::decode_varint(&cursor, cursor + bytes.size());
    bytes.remove_prefix(cursor - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    corrupt("has a number that does not end");
  }
}

void FieldReader::corrupt(std::string_view cause) const {
  std::string field = "a field";
  if (number_ != 0) field = format_text("field {}", number_);
  if (name_) field = format_text("field '{}'", name_);
  if (type_) field += format_text(" of {}", type_);
  fail(
      "the file is truncated or corrupt: {} at byte {} {}\n"
      "  help: copy, download or export the model again",
      field, field_offset_, cause);
}

Message::Message(const Bytes& file) : Message(file, {file.view()}) {}

Message::Message(const Bytes& file, Encoded message) : file_(&file) {
  constexpr size_t kUsualFieldCount = 4;
  if (!message.bytes.empty()) fields_.reserve(kUsualFieldCount);
  for (FieldReader f(message); f.next();) {
    fields_.push_back({f.number(), f.offset(), f.is_delimited() ? f.text() : std::string_view()});
  }
}

// The constructor has seen that the field ends within this message.
FieldReader Message::reader_at(const Field& field) const {
  FieldReader reader({file_->view().substr(field.offset), field.offset});
  reader.next();
  return reader;
}

const Message::Field* Message::last(int number) const {
  for (auto field = fields_.rbegin(); field != fields_.rend(); ++field) {
    if (field->number == number) return &*field;
  }
  return nullptr;
}

Encoded Message::contents(const Field* field) const {
  if (!field) return {};
  if (!field->contents.data()) return reader_at(*field).message();  // Which refuses its wire type.
  return {field->contents, static_cast<size_t>(field->contents.data() - file_->data())};
}

bool Message::has(int number) const {
  return std::ranges::find(fields_, number, &Field::number) != fields_.end();
}

int Message::choice(int least) const {
  for (const Field& field : fields_) {
    if (field.number >= least) return field.number;
  }
  return 0;
}

int64_t Message::integer(int number) const {
  const Field* field = last(number);
  return field ? reader_at(*field).integer() : 0;
}

float Message::real(int number) const {
  const Field* field = last(number);
  return field ? reader_at(*field).real() : 0;
}

std::string Message::text(int number) const { return std::string(contents(last(number)).bytes); }

Bytes Message::bytes(int number) const { return file_->slice(contents(last(number)).bytes); }

Message Message::message(int number) const { return {*file_, contents(last(number))}; }

Ints Message::integers(int number) const {
  Ints values;
  for (const Field& field : fields_) {
    if (field.number == number) reader_at(field).append_integers(nullptr, values);
  }
  return values;
}

Tensor Message::reals(int number, DType dtype) const {
  std::vector<std::string_view> runs;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    runs.push_back(reader_at(field).fixed_width_bytes(nullptr, size_of(dtype)));
  }
  const auto joined = [&] {
    std::string all;
    for (const std::string_view run : runs) all += run;
    return Bytes(std::move(all));
  };
  const Bytes data = runs.size() == 1 ? file_->slice(runs[0]) : joined();
  return data.as_tensor(dtype, {static_cast<int64_t>(data.size()) / size_of(dtype)});
}

std::vector<std::string> Message::texts(int number) const {
  std::vector<std::string> values;
  for (const Field& field : fields_) {
    if (field.number == number) values.emplace_back(contents(&field).bytes);
  }
  return values;
}

std::vector<Message> Message::messages(int number) const {
  std::vector<Message> values;
  values.reserve(std::ranges::count(fields_, number, &Field::number));
  for (const Field& field : fields_) {
    if (field.number == number) values.push_back({*file_, contents(&field)});
  }
  return values;
}

}  // namespace pippin::protobuf
