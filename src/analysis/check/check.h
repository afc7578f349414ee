// What will fail or degrade on a device, for a model in any format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/json.h"
#include "analysis/load.h"
#include "compiler/options.h"
#include "mil/rules/check.h"

namespace pippin {

using mil::Finding;
using mil::Severity;

struct CheckOptions {
  CompileOptions compile;  // A source model is checked as this would compile it.
  bool check_os = false;   // Whether a compiled model must load on the OS of `compile.opset`.
};

struct CheckReport {
  std::vector<Finding> findings;  // The worst first.
  std::string oldest_os;          // Empty if no part is for Core ML, or no known release will do.
  // An estimate of the share of the first function's arithmetic that could run there.
  std::optional<double> neural_engine_share;

  int count(Severity severity) const;
  bool ok() const { return count(Severity::kError) == 0; }
};

// A package, alone or as an ExecuTorch delegate, is checked even if it is too broken to load.
// Throws only if the file cannot be read at all or the options do not fit it.
CheckReport check_file(const std::string& path, const CheckOptions& options = {});

// An ExecuTorch program counts here as a source model, whatever delegates it had.
CheckReport check_model(const LoadedModel& loaded, const CheckOptions& options = {});

// For a terminal. Findings of one kind are folded together, unless `all` is set.
std::string to_text(const CheckReport& report, bool all = false);
std::string to_json(const CheckReport& report);
JsonValue as_json(const CheckReport& report);

// "layer '/a/Slice' (Slice)", "input 'x'", or nothing for a finding about the whole model.
std::string place_of(const Finding& finding);

}  // namespace pippin
