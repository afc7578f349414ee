// Making one form of a model: it is compiled, tried beside its source, and mended until it passes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/inputs.h"
#include "driver/request.h"

namespace pippin {

// How the compiled form, simulated, compared with the source.
struct TrialResult {
  std::string inputs;  // What it was tried on: "your inputs".
  Comparison worst;
};

struct PrecisionReport {
  CompileOptions options;  // The request's, with the layers in fp32 that the trial called for.
  double fp16_share = 0;   // Of the arithmetic, from 0 to 1.
  std::optional<TrialResult> trial;
};

struct BuiltProgram : CompiledProgram {
  PrecisionReport precision;
};

struct BuiltPackage : AppPackage {
  PrecisionReport precision;
  std::optional<TrialResult> compressed;  // If the weights were compressed.
};

// With the precision `auto` or `mixed`, or with compressed weights, these try what they make, and
// throw unless it reaches `min_psnr`. Errors name the file.
BuiltProgram build_program(const LoadedModel& loaded, const CompileRequest& request);
BuiltPackage build_package(const LoadedModel& loaded, CompileRequest request);

// Without a trial, for a look at what would run where.
CompiledProgram draft_program(const LoadedModel& loaded, const CompileOptions& options);

std::string to_string(const TrialResult& result);  // "52.1 dB on your inputs (simulated)"
// "99.6% of the arithmetic is in fp16; 52.1 dB on your inputs (simulated)"
std::string to_string(const PrecisionReport& report);

}  // namespace pippin
