#include "mil/stream_names.h"

#include <charconv>

#include "base/format.h"

namespace pippin::mil {
namespace {

constexpr std::string_view kPrefix = "stream_";

}  // namespace

std::string name_with_stream(int stream, std::string_view layer) {
  if (stream_in_name(layer) == stream) return std::string(layer);
  return format_text("{}{}_{}", kPrefix, stream, layer);
}

std::optional<int> stream_in_name(std::string_view name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int stream = -1;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), stream);
  return stream >= 0 ? std::optional(stream) : std::nullopt;
}

}  // namespace pippin::mil
