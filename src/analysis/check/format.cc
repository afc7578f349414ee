// A check's results as text and as JSON.
#include <algorithm>

#include "analysis/check/check.h"
#include "base/format.h"

namespace pippin {
namespace {

constexpr size_t kShownOfAKind = 3;

bool same_kind(const Finding& a, const Finding& b) {
  return a.id == b.id && a.severity == b.severity && a.fix == b.fix;
}

std::vector<std::vector<const Finding*>> by_kind(const std::vector<Finding>& findings) {
  std::vector<std::vector<const Finding*>> kinds;
  for (const Finding& finding : findings) {
    const auto kind =
        std::ranges::find_if(kinds, [&](const auto& kind) { return same_kind(*kind[0], finding); });
    (kind == kinds.end() ? kinds.emplace_back() : *kind).push_back(&finding);
  }
  return kinds;
}

}  // namespace

std::string place_of(const Finding& finding) {
  if (finding.node.empty()) return "";
  if (finding.is_about_an_edge()) return fmt::format("{} {}", finding.op_type, quote(finding.node));
  return to_string(Source{.name = finding.node, .op_type = finding.op_type});
}

std::string to_text(const CheckReport& report, bool all) {
  std::string text;
  for (const std::vector<const Finding*>& kind : by_kind(report.findings)) {
    const Finding& first = *kind[0];
    text += fmt::format("{}: {}\n", to_string(first.severity), first.id);
    const size_t shown = all ? kind.size() : std::min(kind.size(), kShownOfAKind);
    for (const Finding* finding : std::span(kind).first(shown)) {
      text += "  ";
      if (!finding->function.empty() && finding->function != "main") {
        text += printable(finding->function) + ": ";
      }
      if (!finding->node.empty()) text += place_of(*finding) + ": ";
      text += finding->message + "\n";
    }
    if (shown < kind.size())
      text += fmt::format("  and {} more; --all lists them\n", kind.size() - shown);
    if (!first.fix.empty()) text += fmt::format("  fix: {}\n", first.fix);
    if (!first.source.empty()) text += fmt::format("  source: {}\n", first.source);
    text += "\n";
  }
  if (!report.oldest_os.empty()) text += fmt::format("Oldest OS: {}\n", report.oldest_os);
  if (report.neural_engine_share) {
    text += fmt::format(
        "Neural Engine (an estimate): about {:.0f}% of the arithmetic could run there\n",
        100 * *report.neural_engine_share);
  }
  return text + fmt::format("{}, {}, {}. These come from rules; nothing ran on a device.\n",
                            count_of(report.count(Severity::kError), "error"),
                            count_of(report.count(Severity::kWarning), "warning"),
                            count_of(report.count(Severity::kNote), "note"));
}

JsonValue as_json(const CheckReport& report) {
  JsonValue findings = JsonValue::array();
  for (const Finding& finding : report.findings) {
    findings.push({{"id", finding.id},
                   {"severity", to_string(finding.severity)},
                   {"function", finding.function},
                   {"node", finding.node},
                   {"op", finding.op_type},
                   {"message", finding.message},
                   {"fix", finding.fix},
                   {"source", finding.source}});
  }
  JsonValue estimate;
  if (report.neural_engine_share) estimate.set("share", *report.neural_engine_share);
  return {{"ok", report.ok()},
          {"oldest_os", report.oldest_os},
          {"neural_engine_estimate", estimate},
          {"findings", findings}};
}

std::string to_json(const CheckReport& report) { return as_json(report).dump(); }

}  // namespace pippin
