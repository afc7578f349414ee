// Results as text for a terminal, and as JSON, in the words of one face.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/diagnostic.h"
#include "io/json_value.h"

namespace pippin {

struct CheckReport;
struct Checkup;
struct Explanation;
struct Inspection;
struct RunResult;
struct Saved;
struct Timing;
struct Verification;

// How a face writes an option, which has its Python name here, with any number of values.
using Spelling = std::string (*)(std::string_view option, std::span<const std::string> values);

class Presenter {
 public:
  explicit constexpr Presenter(Spelling spelling) : spelling_(spelling) {}

  // A diagnostic's text, with each option that it marks spelled out.
  std::string word(std::string_view text) const;
  Diagnostic word(Diagnostic diagnostic) const;

  std::string text(const Diagnostic& diagnostic) const { return word(to_string(diagnostic)); }
  JsonValue json(const Notes& notes) const;  // A list of their texts.

  // Each text ends in a newline.
  std::string text(const Saved& saved) const;
  JsonValue json(const Saved& saved) const;
  std::string text(const RunResult& result) const;  // Its classes if it has any, or its outputs.
  JsonValue json(const RunResult& result) const;
  std::string text(const Verification& verification) const;
  JsonValue json(const Verification& verification) const;
  // Findings of one kind are folded together, unless `all` is set.
  std::string text(const CheckReport& report, bool all = false) const;
  JsonValue json(const CheckReport& report) const;
  std::string text(const Explanation& explanation) const;
  JsonValue json(const Explanation& explanation) const;
  std::string text(const Inspection& inspection) const;
  JsonValue json(const Inspection& inspection) const;
  std::string text(const Timing& timing) const;
  JsonValue json(const Timing& timing) const;
  std::string text(const Checkup& checkup) const;
  JsonValue json(const Checkup& checkup) const;

 private:
  Spelling spelling_;
};

// The steps, for chrome://tracing or Perfetto.
JsonValue chrome_trace(const Timing& timing);

}  // namespace pippin
