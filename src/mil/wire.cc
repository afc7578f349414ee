#include "mil/wire.h"

#include <algorithm>
#include <cstring>
#include <protozero/varint.hpp>

#include "base/require.h"

namespace pippin::mil {

Message::Message(const Bytes& file) : Message(file, file.view()) {}

Message::Message(const Bytes& file, std::string_view data) : file_(&file) {
  const char* position = data.data();
  const char* const end = position + data.size();
  while (position != end) {
    const char* const start = position;
    Field field{};
    uint64_t size = 0;
    try {
      const uint64_t tag = protozero::decode_varint(&position, end);
      if (tag < 8 || tag > UINT32_MAX) fail_at(start, 0, "is not a valid field");
      field = {static_cast<int>(tag >> 3), static_cast<Encoding>(tag & 7)};
      const char* after = position;
      switch (field.encoding) {
        case Encoding::kVarint:
          protozero::skip_varint(&after, end);
          size = after - position;
          break;
        case Encoding::kFixed64: size = 8; break;
        case Encoding::kFixed32: size = 4; break;
        case Encoding::kDelimited: size = protozero::decode_varint(&position, end); break;
        default: fail_at(start, field.number, "has an unknown encoding");
      }
    } catch (const protozero::exception&) {
      fail_at(start, field.number, "has a broken number");
    }
    if (size > static_cast<uint64_t>(end - position)) {
      fail_at(start, field.number,
              format_text("needs {} bytes, but only {} are left", size, end - position));
    }
    field.data = {position, size};
    position += size;
    fields_.push_back(field);
  }
}

void Message::fail_at(const char* position, int field, std::string_view fault) const {
  fail(
      "field {} at byte {} {}\n"
      "  help: the file is truncated or corrupt; copy or download it again",
      field, position - file_->data(), fault);
}

std::string_view Message::contents(const Field& field, Encoding encoding) const {
  if (field.encoding != encoding) fail_at(field.data.data(), field.number, "has the wrong type");
  return field.data;
}

std::string_view Message::last(int number, Encoding encoding) const {
  for (auto field = fields_.rbegin(); field != fields_.rend(); ++field) {
    if (field->number == number) return contents(*field, encoding);
  }
  return {};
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
  const std::string_view data = last(number, Encoding::kVarint);
  const char* position = data.data();
  if (data.empty()) return 0;
  return static_cast<int64_t>(protozero::decode_varint(&position, position + data.size()));
}

float Message::real(int number) const {
  const std::string_view data = last(number, Encoding::kFixed32);
  float value = 0;
  if (!data.empty()) std::memcpy(&value, data.data(), sizeof(value));
  return value;
}

std::string Message::text(int number) const {
  return std::string(last(number, Encoding::kDelimited));
}

Bytes Message::bytes(int number) const { return file_->slice(last(number, Encoding::kDelimited)); }

Message Message::message(int number) const { return {*file_, last(number, Encoding::kDelimited)}; }

Ints Message::integers(int number) const {
  Ints values;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    const std::string_view data =
        field.encoding == Encoding::kDelimited ? field.data : contents(field, Encoding::kVarint);
    const char* const end = data.data() + data.size();
    try {
      for (const char* position = data.data(); position != end;) {
        values.push_back(static_cast<int64_t>(protozero::decode_varint(&position, end)));
      }
    } catch (const protozero::exception&) {
      fail_at(data.data(), number, "has a broken number");
    }
  }
  return values;
}

Tensor Message::reals(int number, DType dtype) const {
  const Encoding single = dtype == DType::kF32 ? Encoding::kFixed32 : Encoding::kFixed64;
  std::vector<std::string_view> runs;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    runs.push_back(field.encoding == Encoding::kDelimited ? field.data : contents(field, single));
    if (runs.back().size() % size_of(dtype) != 0) {
      fail_at(field.data.data(), number, "ends in the middle of a number");
    }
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
    if (field.number == number) values.emplace_back(contents(field, Encoding::kDelimited));
  }
  return values;
}

std::vector<Message> Message::messages(int number) const {
  std::vector<Message> values;
  for (const Field& field : fields_) {
    if (field.number == number) values.push_back({*file_, contents(field, Encoding::kDelimited)});
  }
  return values;
}

}  // namespace pippin::mil
