// Makes sense of a pasted Core ML, ExecuTorch or ONNX Runtime log.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "diagnose/check.h"
#include "diagnose/explain/messages.h"

namespace pippin {

struct LogLine {
  int number = 0;    // From 1.
  std::string text;  // Safe to show, and cut short if it is long.
};

// A place in the model that may be behind a message.
struct Suspect {
  Diagnostic where;
  bool certain = false;  // A rule finds the fault there, rather than the layer being of that kind.
};

struct Diagnosis {
  const KnownMessage* message = nullptr;
  LogLine line;  // The first that has it.
  int count = 0;
  std::vector<Suspect> suspects;
};

struct Explanation {
  std::vector<Diagnosis>
      diagnoses;  // Fatal ones first and noise last; otherwise in the log's order.
  std::vector<LogLine> unknown_errors;  // The first few other lines that sound like a failure.
  bool had_model = false;
};

// The log is UTF-8, and may have time stamps, colours and wrapped lines.
Explanation explain_log(std::string_view log);

// Fills in the suspects.
void locate_in_model(Explanation& explanation, const std::string& path,
                     const CompileRequest& request = {});

}  // namespace pippin
