// Named enumerations. An enum opts in with an `enum_names` overload that lists its names in order.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace pippin {

using EnumNames = std::span<const std::string_view>;

template <class E>
concept NamedEnum = sizeof(E) == 1 && requires(E value) { EnumNames(enum_names(value)); };

template <NamedEnum E>
std::string_view to_string(E value) {
  return enum_names(value)[static_cast<uint8_t>(value)];
}

template <NamedEnum E>
std::optional<E> parse_enum(std::string_view name) {
  const EnumNames names = enum_names(E{});
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<E>(i);
  }
  return std::nullopt;
}

}  // namespace pippin
