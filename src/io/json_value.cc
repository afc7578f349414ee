#include "io/json_value.h"

#include <nlohmann/json.hpp>

namespace pippin {

struct JsonValue::Data {
  nlohmann::ordered_json json;
};

JsonValue::JsonValue() : data_(std::make_shared<Data>()) {}
JsonValue::JsonValue(std::string_view text) : JsonValue() { data_->json = text; }
JsonValue::JsonValue(bool value) : JsonValue() { data_->json = value; }
JsonValue::JsonValue(int64_t value) : JsonValue() { data_->json = value; }
JsonValue::JsonValue(double value) : JsonValue() { data_->json = value; }

JsonValue::JsonValue(std::initializer_list<Member> members) : JsonValue() {
  for (const auto& [key, value] : members) set(key, value);
}

JsonValue JsonValue::array() {
  JsonValue list;
  list.data_->json = nlohmann::ordered_json::array();
  return list;
}

void JsonValue::push(const JsonValue& item) { data_->json.push_back(item.data_->json); }

void JsonValue::set(const std::string& key, const JsonValue& value) {
  data_->json[key] = value.data_->json;
}

std::string JsonValue::dump() const {
  return data_->json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

std::string JsonValue::compact() const {
  return data_->json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace pippin
