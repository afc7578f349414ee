// What will fail or degrade when Core ML loads and runs a package. docs/findings.md lists the ids.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "mil/program.h"

namespace pippin::mil {

enum class Severity : uint8_t {
  kError,    // It breaks a rule of the format or of Core ML's compiler.
  kWarning,  // It is valid, but has been reported to fail, to go wrong or to be slow.
  kNote,
};
EnumNames enum_names(Severity);

struct Finding {
  std::string id;
  Severity severity = Severity::kError;
  std::string node;     // The layer or the feature; empty if this is about the whole model.
  std::string op_type;  // The layer's type, or "input", "output" or "state".
  std::string message;
  std::string fix;
  std::string source;  // Where the behaviour was reported or is documented.
  std::string function;

  bool is_about_an_edge() const {
    return op_type == "input" || op_type == "output" || op_type == "state";
  }
};

// Applies every rule; a broken package is no obstacle. It reads no weight of a convolution or a
// matrix product. `target` is the newest opset of the oldest OS that has to load the package.
std::vector<Finding> check_package(const Package& package, std::optional<Opset> target = {});

// "iOS 17 / macOS 14". Empty if the package is newer than any release that Pippin knows.
std::string oldest_os(const Package& package);

// A guess from element types and op types. Only MLComputePlan on a device knows.
struct NeuralEngineEstimate {
  double arithmetic = 0;
  double eligible_arithmetic = 0;
};
NeuralEngineEstimate estimate_neural_engine(const Function& function);

}  // namespace pippin::mil
