#include "diagnose/explain/explain.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/format.h"
#include "io/text.h"

namespace pippin {
namespace {

constexpr size_t kLongestGap = 2000;  // What a "*" may stand for: Core ML logs whole paths.
constexpr size_t kLongestExcerpt = 200;
constexpr size_t kMostUnknownLines = 5;
constexpr size_t npos = std::string_view::npos;

std::string without_colours(std::string_view line) {
  std::string plain;
  for (size_t escape; (escape = line.find("\x1B[")) != npos;) {
    plain += line.substr(0, escape);
    line.remove_prefix(
        std::min(line.find_first_not_of("0123456789;", escape + 2), line.size() - 1) + 1);
  }
  return plain += line;
}

// The whole log as one lower-case line with single spaces, so that wrapping does not matter.
class Log {
 public:
  explicit Log(std::string_view contents) : lines_(text_lines(contents)) {
    for (std::string& line : lines_) {
      line = without_colours(line);
      starts_.push_back(text_.size());
      for (const unsigned char c : line) append(c);
      append(' ');
    }
    starts_.push_back(text_.size());
  }

  std::string_view text() const { return text_; }
  int line_count() const { return static_cast<int>(lines_.size()); }
  std::string_view text_of(int line) const {
    return text().substr(starts_[line], starts_[line + 1] - starts_[line]);
  }
  int line_at(size_t offset) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, offset) - starts_.begin()) - 1;
  }

  // The line, or if it is long the part around `offset`.
  LogLine excerpt(size_t offset) const {
    const int index = line_at(offset);
    const std::string_view line = trimmed(lines_[index]);
    if (line.size() <= kLongestExcerpt) return {index + 1, printable(line)};
    const size_t column = offset - starts_[index], lead = kLongestExcerpt / 5;
    const size_t first = std::min(column > lead ? column - lead : 0, line.size() - kLongestExcerpt);
    return {index + 1, format_text("{}{}{}", first > 0 ? "..." : "",
                                   printable(line.substr(first, kLongestExcerpt)),
                                   first + kLongestExcerpt < line.size() ? "..." : "")};
  }
  LogLine excerpt_of(int line) const { return excerpt(starts_[line]); }

 private:
  void append(unsigned char c) {
    if (c == '\\') return;  // A message quoted inside another has its quotes escaped.
    if (std::isspace(c) && (text_.empty() || text_.back() == ' ')) return;
    text_ += std::isspace(c) ? ' ' : static_cast<char>(std::tolower(c));
  }

  std::vector<std::string> lines_;
  std::vector<size_t> starts_;
  std::string text_;
};

// The length of the match of `pattern`, whose first piece starts `text`; 0 if there is none.
size_t match_length(std::string_view pattern, std::string_view text) {
  const std::string_view head = pattern.substr(0, pattern.find('*'));
  size_t end = head.size();
  for (size_t star = head.size(); star < pattern.size();) {
    const std::string_view piece = pattern.substr(star + 1, pattern.find('*', star + 1) - star - 1);
    const std::string_view reach = text.substr(end, kLongestGap);
    const size_t found = reach.find(piece);
    if (found == npos || reach.find(head) < found) return 0;  // The latter is the next message's.
    end += found + piece.size();
    star += piece.size() + 1;
  }
  const auto is_digit = [](char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; };
  const bool cuts_a_number = is_digit(pattern.back()) && end < text.size() && is_digit(text[end]);
  return cuts_a_number ? 0 : end;
}

struct Match {
  const KnownMessage* message;
  size_t length;
};

std::map<size_t, Match> find_matches(std::string_view text) {
  std::map<size_t, Match> matches;
  for (const KnownMessage& message : known_messages()) {
    const std::string_view head = message.pattern.substr(0, message.pattern.find('*'));
    for (size_t at = text.find(head); at != npos; at = text.find(head, at + 1)) {
      const size_t length = match_length(message.pattern, text.substr(at));
      if (length > 0 && (!message.applies || message.applies(text.substr(at, length)))) {
        matches.emplace(at, Match{&message, length});
      }
    }
  }
  return matches;
}

bool sounds_like_a_failure(std::string_view line) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"error", "fail", "fatal", "exception", "abort",
                                              "assert"},
      [&](std::string_view word) { return line.find(word) != npos; });
}

void find_suspects(const Graph& graph, Diagnosis& diagnosis, std::set<std::string>& named) {
  for (const Node node : graph.nodes()) {
    for (const Region& region : node.op().regions()) find_suspects(*region, diagnosis, named);
    if (!diagnosis.message->suspects(node) || !named.insert(node.source().name).second) continue;
    const std::string result = node.result_count() > 0 ? to_string(node.result().type()) : "";
    const std::string& location = node.source().location;
    diagnosis.suspects.push_back(
        {{.place = {.node = node.source().name, .op_type = node.source().op_type},
          .cause = format_text("it turns {} into {}{}{}", node.input(0).type(), result,
                               location.empty() ? "" : " at ", printable(location))}});
  }
}

}  // namespace

Explanation explain_log(std::string_view contents) {
  const Log log(contents);
  Explanation explanation;
  std::vector<Diagnosis>& diagnoses = explanation.diagnoses;
  std::vector<bool> explained(log.line_count());
  for (const auto& [offset, match] : find_matches(log.text())) {
    auto diagnosis = std::ranges::find(diagnoses, match.message, &Diagnosis::message);
    if (diagnosis == diagnoses.end()) {
      diagnosis = diagnoses.insert(diagnosis, {match.message, log.excerpt(offset)});
    }
    ++diagnosis->count;
    const int last = log.line_at(offset + match.length - 1);
    for (int line = log.line_at(offset); line <= last; ++line) explained[line] = true;
  }
  std::ranges::stable_sort(diagnoses, {}, [](const Diagnosis& d) { return d.message->role; });

  for (int line = 0; line < log.line_count(); ++line) {
    if (explained[line] || !sounds_like_a_failure(log.text_of(line))) continue;
    explanation.unknown_errors.push_back(log.excerpt_of(line));
    if (explanation.unknown_errors.size() == kMostUnknownLines) break;
  }
  return explanation;
}

void locate_in_model(Explanation& explanation, const std::string& path,
                     const CompileRequest& request) {
  explanation.had_model = true;
  const CheckReport report = check_file(path, request);
  // A fault that no rule finds may be one that another converter made from this source model.
  std::optional<LoadedModel> source;
  const Format format = detect_format(path);
  const bool loads =
      report.ok() && std::ranges::count(report.findings, "cannot-simulate", &Diagnostic::id) == 0;
  if (format == Format::kOnnx || format == Format::kTorchExport ||
      (format == Format::kExecuTorch && loads)) {
    source = load_model(path);
  }
  for (Diagnosis& diagnosis : explanation.diagnoses) {
    for (const Diagnostic& finding : report.findings) {
      if (finding.id == diagnosis.message->id) diagnosis.suspects.push_back({finding, true});
    }
    if (!diagnosis.suspects.empty() || !source || !diagnosis.message->suspects) continue;
    std::set<std::string> named;
    for (const Function& function : source->model().functions) {
      find_suspects(function.graph, diagnosis, named);
    }
  }
}

}  // namespace pippin
