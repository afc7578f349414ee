// The inputs on which a model is verified.
#pragma once

#include "diagnose/verify/subject.h"

namespace pippin {

struct Cases {
  enum class Origin : uint8_t { kGiven, kBundled, kSeeded };

  Origin origin = Origin::kGiven;
  std::vector<TestCase> all;  // With outputs, if those that are stored are the reference.
};

// In the source's terms, but for seeded pictures, which are pixels already.
Cases choose_cases(const Compilation& compilation, const Subject& subject,
                   const VerifyOptions& options, Notes& notes);

// A program leaves a size that was not compiled for to the CPU, but a package cannot take it at
// all.
std::optional<Diagnostic> find_foreign_size(const Function& function, const Cases& cases,
                                            const Subject& subject);

// `compile` refuses a size without a bound, so this takes it from the inputs and says so.
void bound_open_sizes(const LoadedModel& model, const VerifyOptions& options,
                      CompileRequest& request, Notes& notes);

}  // namespace pippin
