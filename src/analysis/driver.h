// Compiling as a user asks for it: options in, a form that has been tried and its story out.
// The command line and Python both come through here.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/app_options.h"
#include "analysis/inputs.h"
#include "analysis/load.h"
#include "eval/compare.h"

namespace pippin {

struct CompileRequest {
  CompileOptions options;
  bool names_target = false;  // The user chose `options.opset`, which is otherwise the default.
  AppOptions app;

  std::vector<Tensors> samples;  // Real inputs for the first function, as the source takes them.
  double min_psnr = kDefaultMinPsnr;
  int threads = 0;
};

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
CompiledProgram compile_model(const LoadedModel& loaded, const CompileOptions& options);

std::string to_string(const TrialResult& result);  // "52.1 dB on your inputs (simulated)"
// "99.6% of the arithmetic is in fp16; 52.1 dB on your inputs (simulated)"
std::string to_string(const PrecisionReport& report);

}  // namespace pippin
