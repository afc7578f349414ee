#include "io/json.h"

#include <nlohmann/json.hpp>

#include "base/require.h"

namespace pippin {

Json Json::parse(std::string_view text) {
  try {
    return Json(std::make_shared<nlohmann::json>(nlohmann::json::parse(text)));
  } catch (const nlohmann::json::exception& error) {
    constexpr size_t kMaxLength = 160;
    const std::string_view what = error.what();
    fail("the JSON is damaged: {}", printable(what.substr(what.find(' ') + 1, kMaxLength)));
  }
}

std::optional<Json> Json::try_parse(std::string_view text) {
  auto value = std::make_shared<nlohmann::json>(nlohmann::json::parse(text, nullptr, false));
  return value->is_discarded() ? std::nullopt : std::optional(Json(value));
}

Json Json::part(const nlohmann::json& value) const { return Json({value_, &value}); }

void Json::expect(bool is_right, std::string_view wanted) const {
  if (!is_right) fail("the JSON has {} where {} belongs", value_->type_name(), wanted);
}

Json Json::operator[](std::string_view key) const {
  std::optional<Json> field = find(key);
  if (!field) fail("the JSON lacks the field {}", quote(key));
  return *std::move(field);
}

std::optional<Json> Json::find(std::string_view key) const {
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return part(*found);
}

bool Json::is_text() const { return value_->is_string(); }

bool Json::is_list() const { return value_->is_array(); }

const std::string& Json::text() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

int64_t Json::integer() const {
  expect(value_->is_number_integer(), "an integer");
  return value_->get<int64_t>();
}

double Json::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

bool Json::flag() const {
  expect(value_->is_boolean(), "a boolean");
  return value_->get<bool>();
}

std::vector<Json> Json::items() const {
  expect(is_list(), "an array");
  std::vector<Json> result;
  result.reserve(value_->size());
  for (const nlohmann::json& item : *value_) result.push_back(part(item));
  return result;
}

std::vector<std::pair<std::string, Json>> Json::fields() const {
  expect(value_->is_object(), "an object");
  std::vector<std::pair<std::string, Json>> result;
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    result.emplace_back(key, part(value));
  }
  return result;
}

std::string Json::text_or_empty(std::string_view key) const {
  const std::optional<Json> field = find(key);
  return field ? field->text() : "";
}

std::vector<std::string> Json::texts_or_empty(std::string_view key) const {
  std::vector<std::string> texts;
  if (const std::optional<Json> field = find(key)) {
    for (const Json& item : field->items()) texts.push_back(item.text());
  }
  return texts;
}

std::optional<std::string> Json::spelling() const {
  if (is_text()) return text();
  return value_->is_primitive() ? std::optional(value_->dump()) : std::nullopt;
}

}  // namespace pippin
