// Assertions in an ML Program, which has no operation for them.
#pragma once

#include <string>
#include <vector>

#include "compiler/coreml/builder.h"

namespace pippin::coreml {

// The first opset in which a program can stop a run: by a gather that validates its indices.
inline constexpr mil::Opset kStopsRunsSince = mil::Opset::kCoreML7;

class Checks {
 public:
  explicit Checks(MilBuilder& mil) : mil_(mil) {}

  void add(Node assertion, const Var& condition);

  // Makes the outputs, in their features' types, depend on the checks. One that fails stops the
  // run. Where the opset cannot, it makes every float NaN and every integer the lowest i32.
  void guard(Vars& outputs) const;

  // The builder names only what is an output. So `name` follows the last real output, and `record`
  // follows the builder's `finish`, to move those names from the outputs to the function's checks.
  void name();
  void record(mil::Function& function) const;

 private:
  struct Check {
    std::string message;
    Var failed;  // i32[1], 0 or 1.
  };

  MilBuilder& mil_;
  std::vector<Check> checks_;
};

}  // namespace pippin::coreml
