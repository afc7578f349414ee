#include "frontends/torch/call.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace pippin::torch {
namespace {

// Fractions are written with an exponent alone ("1e-5"), which needs no locale to read.
Operand parse_default(std::string_view text) {
  if (text == "True" || text == "False") return Operand::boolean(text == "True");
  if (text.starts_with('\'')) return Operand::text(std::string(text.substr(1, text.size() - 2)));
  const char* const end = text.data() + text.size();
  int64_t digits = 0;
  const char* const rest = std::from_chars(text.data(), end, digits).ptr;
  if (rest == end) return Operand::integer(digits);
  PIPPIN_CHECK(*rest == 'e');
  int exponent = 0;
  std::from_chars(rest + 1, end, exponent);
  return Operand::real(static_cast<double>(digits) / std::pow(10.0, -exponent));
}

template <class Read>
decltype(auto) read_argument(const Call& call, std::string_view name, const Read& read) {
  return with_place([&] { return format_text("argument '{}'", name); },
                    [&]() -> decltype(auto) { return read(call[name]); });
}

}  // namespace

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    std::string_view piece = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
    while (piece.starts_with(' ')) piece.remove_prefix(1);
    pieces.push_back(piece);
  }
  return pieces;
}

Call::Call(Builder& builder, std::string_view parameters) : b(builder) {
  for (const std::string_view parameter : split_list(parameters, ',')) {
    const std::string_view name = parameter.substr(0, parameter.find('='));
    arguments_.emplace_back(
        name, name == parameter ? Operand() : parse_default(parameter.substr(name.size() + 1)));
  }
}

void Call::set(size_t position, Operand operand) {
  arguments_[position].second = std::move(operand);
}

bool Call::set(std::string_view name, Operand operand) {
  for (auto& [key, argument] : arguments_) {
    if (key != name) continue;
    argument = std::move(operand);
    return true;
  }
  return false;
}

const Operand& Call::operator[](std::string_view name) const {
  for (const auto& [key, argument] : arguments_) {
    if (key == name) return argument;
  }
  static const Operand kNone;
  return kNone;
}

const Variable& Call::variable(std::string_view name) const {
  return read_argument(*this, name,
                       [](const Operand& x) -> const Variable& { return x.as_variable(); });
}

Term Call::tensor(std::string_view name) const { return {b, variable(name).read(b)}; }

Value Call::optional_tensor(std::string_view name, DType dtype) const {
  return has(name) ? tensor(name).cast(dtype).value : Value{};
}

Term Call::value(std::string_view name, DType dtype) const {
  return {b, read_argument(*this, name, [&](const Operand& x) { return x.as_value(b, dtype); })};
}

Dim Call::dim(std::string_view name) const {
  return read_argument(*this, name, [](const Operand& x) { return x.as_dim(); });
}

int64_t Call::integer(std::string_view name) const { return fixed(dim(name), name); }

double Call::number(std::string_view name) const {
  return read_argument(*this, name, [](const Operand& x) { return x.as_number(); });
}

bool Call::flag(std::string_view name) const { return has(name) && number(name) != 0; }

DType Call::dtype_or(DType fallback) const {
  return has("dtype") ? (*this)["dtype"].as_element_type() : fallback;
}

Shape Call::dims(std::string_view name) const {
  return read_argument(*this, name, [](const Operand& x) {
    Shape result;
    if (x.is_list()) {
      for (const Operand& item : x.as_list()) result.push_back(item.as_dim());
    } else if (!x.is_none()) {
      result.push_back(x.as_dim());
    }
    return result;
  });
}

Ints Call::ints(std::string_view name) const {
  Ints result;
  for (const Dim& item : dims(name)) result.push_back(fixed(item, name));
  return result;
}

Ints Call::ints(std::string_view name, int count) const {
  const Ints given = ints(name);
  if (given.size() == 1) return Ints(count, given[0]);
  require(std::ssize(given) == count, "'{}' is {}, but needs {}", name, given,
          count_of(count, "value"));
  return given;
}

int Call::axis(std::string_view name, int rank) const {
  return normalize_axis(integer(name), std::max(rank, 1));
}

Ints Call::axes(std::string_view name, int rank) const {
  Ints result;
  for (const int64_t given : ints(name)) {
    const int axis = normalize_axis(given, std::max(rank, 1));
    require(!contains(result, axis), "'{}' names axis {} twice", name, axis);
    if (rank > 0) result.push_back(axis);
  }
  return result;
}

}  // namespace pippin::torch
