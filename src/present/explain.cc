#include "diagnose/explain/explain.h"
#include "base/format.h"
#include "present/presenter.h"

namespace pippin {
namespace {

constexpr size_t kMostSuspectsShown = 8;

std::string describe_suspects(const Diagnosis& diagnosis) {
  if (diagnosis.suspects.empty()) return "  in the model: no layer shows this fault\n";
  std::string text;
  const size_t shown = std::min(diagnosis.suspects.size(), kMostSuspectsShown);
  for (const auto& [where, certain] : std::span(diagnosis.suspects).first(shown)) {
    text += format_text("  {}: {}{}{}\n", certain ? "in the model" : "perhaps", where.place,
                        where.place.node.empty() ? "" : ": ", where.cause);
  }
  const size_t rest = diagnosis.suspects.size() - shown;
  return rest == 0 ? text : text + format_text("  and {} more; ⟦messages⟧ lists them\n", rest);
}

// Whether the message is about something in the model.
bool is_locatable(const KnownMessage& message) {
  return !message.id.empty() && !message.id.starts_with("mps-");
}

}  // namespace

std::string Presenter::text(const Explanation& explanation) const {
  constexpr std::string_view kTitles[] = {"Fatal", "A consequence", "Slow", "Noise"};
  std::string text;
  for (const Diagnosis& diagnosis : explanation.diagnoses) {
    const KnownMessage& message = *diagnosis.message;
    text +=
        format_text("{}, line {}", kTitles[static_cast<int>(message.role)], diagnosis.line.number);
    if (diagnosis.count > 1) text += format_text(" and {} more", diagnosis.count - 1);
    if (!message.id.empty()) text += format_text(": {}", message.id);
    text += format_text("\n  > {}\n  {}\n", diagnosis.line.text, message.meaning);
    if (explanation.had_model && is_locatable(message)) text += describe_suspects(diagnosis);
    if (!message.fix.empty()) text += format_text("  fix: {}\n", message.fix);
    if (message.role != LogRole::kNoise && !message.source.empty()) {
      text += format_text("  source: {}\n", message.source);
    }
    text += "\n";
  }

  const LogRole worst =
      explanation.diagnoses.empty() ? LogRole::kNoise : explanation.diagnoses[0].message->role;
  if (explanation.diagnoses.empty()) {
    text += "Pippin knows none of the messages in this log.\n";
  } else if (worst != LogRole::kFatal) {
    text += "None of the messages that Pippin knows here is the cause of a failure.\n";
  }
  if (!explanation.unknown_errors.empty()) text += "Not recognised, and perhaps relevant:\n";
  for (const LogLine& line : explanation.unknown_errors) {
    text += format_text("  line {}: {}\n", line.number, line.text);
  }
  if (worst != LogRole::kFatal) {
    text += "`pippin check MODEL` looks for faults in the model itself.\n";
  } else if (!explanation.had_model && is_locatable(*explanation.diagnoses[0].message)) {
    text += "Give the model after the log to have the layers named.\n";
  }
  return word(text);
}

JsonValue Presenter::json(const Explanation& explanation) const {
  JsonValue messages = JsonValue::array();
  for (const Diagnosis& diagnosis : explanation.diagnoses) {
    JsonValue nodes = JsonValue::array();
    for (const auto& [where, certain] : diagnosis.suspects) {
      nodes.push({{"node", where.place.node},
                  {"op", where.place.op_type},
                  {"message", word(where.cause)},
                  {"certain", certain}});
    }
    const KnownMessage& message = *diagnosis.message;
    messages.push({{"role", to_string(message.role)},
                   {"id", message.id},
                   {"line", diagnosis.line.number},
                   {"count", diagnosis.count},
                   {"text", diagnosis.line.text},
                   {"meaning", message.meaning},
                   {"fix", word(message.fix)},
                   {"source", message.source},
                   {"nodes", nodes}});
  }
  JsonValue unknown = JsonValue::array();
  for (const LogLine& line : explanation.unknown_errors) {
    unknown.push({{"line", line.number}, {"text", line.text}});
  }
  return {{"messages", messages}, {"unknown_errors", unknown}};
}

}  // namespace pippin
