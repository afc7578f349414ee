#include "frontends/torch/pt2/sympy.h"

#include <algorithm>
#include <charconv>

namespace pippin::torch {
namespace {

constexpr int kMaxExpressionDepth = 32;
constexpr int64_t kMaxPower = 8;

std::optional<Dim> apply(std::string_view function, const Dim& a, const Dim& b) {
  if (function == "Add") return a + b;
  if (function == "Mul") return a * b;
  if (function == "Min") return min(a, b);
  if (function == "Max") return max(a, b);
  if (b == 0) return std::nullopt;
  if (function == "FloorDiv" || function == "CleanDiv") return floor_div(a, b);
  if (function == "Mod" || function == "PythonMod") return floor_mod(a, b);
  if (function == "Pow" && b.is_static() && 0 < b.value() && b.value() <= kMaxPower) {
    Dim power = a;
    for (int64_t i = 1; i < b.value(); ++i) power = power * a;
    return power;
  }
  return std::nullopt;
}

class Parser {
 public:
  Parser(std::string_view text, const Bindings& symbols) : rest_(text), symbols_(symbols) {}

  std::optional<Dim> expression(int depth) {
    const std::string_view function = take_until('(');
    if (function == "Integer") return integer(take_until(')'));
    if (function == "Symbol") {
      take_until('\'');
      const auto found = symbols_.find(take_until('\''));
      take_until(')');
      return found == symbols_.end() ? std::nullopt : std::optional(found->second);
    }
    if (rest_.empty() || depth > kMaxExpressionDepth) return std::nullopt;
    std::optional<Dim> result = expression(depth + 1);
    while (result && skip(", ")) {
      const std::optional<Dim> next = expression(depth + 1);
      result = next ? apply(function, *result, *next) : std::nullopt;
    }
    return skip(")") ? result : std::nullopt;
  }

 private:
  static std::optional<Dim> integer(std::string_view digits) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return error == std::errc() ? std::optional<Dim>(value) : std::nullopt;
  }

  std::string_view take_until(char delimiter) {
    const std::string_view taken = rest_.substr(0, rest_.find(delimiter));
    rest_.remove_prefix(std::min(rest_.size(), taken.size() + 1));
    return taken;
  }

  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view rest_;
  const Bindings& symbols_;
};

}  // namespace

std::optional<Dim> parse_sympy(std::string_view text, const Bindings& symbols) {
  return Parser(text, symbols).expression(0);
}

}  // namespace pippin::torch
