#include "base/diagnostic.h"

#include <unordered_set>

#include "base/format.h"

namespace pippin {

EnumNames enum_names(Severity) {
  static constexpr std::string_view kNames[] = {"error", "warning", "note"};
  return kNames;
}

std::string to_string(const Place& place) {
  if (place.node.empty()) return place.context;
  const std::string outer = place.context.empty() ? "" : place.context + ": ";
  if (place.is_an_edge()) return format_text("{}{} {}", outer, place.op_type, quote(place.node));
  const std::string type = place.op_type.empty() ? "" : " (" + printable(place.op_type) + ")";
  return format_text("{}node {}{}", outer, quote(place.node), type);
}

std::string to_string(const Diagnostic& diagnostic) {
  std::string text = to_string(diagnostic.place);
  if (!text.empty()) text += ": ";
  text += diagnostic.cause;
  if (!diagnostic.fix.empty()) text += "\n  help: " + diagnostic.fix;
  return text;
}

Diagnostic make_note(std::string id, std::string cause, std::string fix) {
  return {.id = std::move(id), .cause = std::move(cause), .fix = std::move(fix)};
}

void append(Notes& notes, const Notes& more) {
  notes.insert(notes.end(), more.begin(), more.end());
}

Notes without_repeats(const Notes& notes) {
  std::unordered_set<std::string> seen;
  Notes distinct;
  for (const Diagnostic& note : notes) {
    if (seen.insert(to_string(note)).second) distinct.push_back(note);
  }
  return distinct;
}

}  // namespace pippin
