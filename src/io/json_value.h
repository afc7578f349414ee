// Building JSON output. It wraps nlohmann/json so that only one file pays for compiling it.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace pippin {

class JsonValue {
 public:
  struct Member;

  JsonValue();  // null
  JsonValue(std::initializer_list<Member> members);
  JsonValue(std::string_view text);
  JsonValue(const std::string& text) : JsonValue(std::string_view(text)) {}
  JsonValue(const char* text) : JsonValue(std::string_view(text)) {}
  JsonValue(bool value);
  JsonValue(int64_t value);
  JsonValue(double value);  // null if it is not finite.
  template <std::integral T>
  JsonValue(T value) : JsonValue(static_cast<int64_t>(value)) {}
  template <class T>
  JsonValue(const std::vector<T>& items) : JsonValue(array()) {
    for (const T& item : items) push(JsonValue(item));
  }
  static JsonValue array();

  void push(const JsonValue& item);
  void set(const std::string& key, const JsonValue& value);

  // Indented, ending in a newline. Invalid UTF-8 is replaced.
  std::string dump() const;
  // The same without any layout, to stand inside something else.
  std::string compact() const;

 private:
  struct Data;
  std::shared_ptr<Data> data_;
};

struct JsonValue::Member {
  std::string key;
  JsonValue value;
};

}  // namespace pippin
