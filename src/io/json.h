// A read-only view of parsed JSON. It keeps the parser's heavy header to one file, and turns a
// missing field or a wrong type into an Error.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pippin {

class Json {
 public:
  static Json parse(std::string_view text);
  static std::optional<Json> try_parse(std::string_view text);

  Json operator[](std::string_view key) const;
  std::optional<Json> find(
      std::string_view key) const;  // Nothing if it is null, or this is no object.

  bool is_text() const;
  bool is_list() const;

  const std::string& text() const;
  int64_t integer() const;
  double number() const;
  bool flag() const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> fields() const;

  std::string text_or_empty(std::string_view key) const;
  std::vector<std::string> texts_or_empty(std::string_view key) const;
  std::optional<std::string> spelling() const;  // Of a string, a number, a bool or null.

 private:
  explicit Json(std::shared_ptr<const nlohmann::json> value) : value_(std::move(value)) {}
  Json part(const nlohmann::json& value) const;
  void expect(bool is_right, std::string_view wanted) const;

  std::shared_ptr<const nlohmann::json> value_;  // Shares ownership of the whole document.
};

}  // namespace pippin
