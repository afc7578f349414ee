#include "base/format.h"

namespace pippin {
namespace {

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// The length of the printable UTF-8 character that starts `text`, or 0.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7Fu >> length);
  for (size_t i = 1; i < length; ++i) {
    if (!is_continuation(text[i])) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0xA0, 0x800, 0x10000};  // Below 0xA0 are controls.
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  const bool marks_option = code == U'⟦' || code == U'⟧';
  return code >= kSmallest[length] && code <= 0x10FFFF && !surrogate && !marks_option ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += format_text("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

std::string quote(std::string_view name) {
  constexpr size_t kEnd = 60;
  if (name.size() <= 2 * kEnd + 3) return format_text("'{}'", printable(name));
  size_t head = kEnd;
  size_t tail = name.size() - kEnd;
  while (head > 0 && is_continuation(name[head])) --head;
  while (tail < name.size() && is_continuation(name[tail])) ++tail;
  return format_text("'{}...{}'", printable(name.substr(0, head)), printable(name.substr(tail)));
}

std::string count_of(int64_t count, std::string_view noun) {
  return format_text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string byte_size(int64_t bytes) {
  if (bytes < 1000) return format_text("{} B", bytes);
  double size = static_cast<double>(bytes) / 1000;
  const char* unit = "kMGTPE";
  for (; size >= 999.95; size /= 1000) ++unit;
  return format_text("{:.1f} {}B", size, *unit);
}

}  // namespace pippin
