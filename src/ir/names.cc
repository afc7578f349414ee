#include "ir/names.h"

#include <algorithm>

#include "base/format.h"

namespace pippin {

bool starts_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '?';
}

bool continues_name(char c) { return starts_name(c) || (c >= '0' && c <= '9') || c == '.'; }

std::string string_literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      escaped += format_text("\\x{:02x}", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return format_text("\"{}\"", printable(escaped));
}

std::string spell_name(std::string_view name) {
  const bool is_word = !name.empty() && starts_name(name[0]) &&
                       std::all_of(name.begin(), name.end(), continues_name);
  return is_word ? std::string(name) : string_literal(name);
}

}  // namespace pippin
