// Small models that hold a delegate to the CPU's reference kernels.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/delegate.h"

namespace pippin {

std::vector<std::string> self_test_cases();

// Runs the case wholly on the delegate, in fp32 and in fp16. Returns what it measured, or throws an
// Error that says what went wrong.
std::string run_self_test_case(const std::string& name,
                               const std::shared_ptr<const Delegate>& delegate);

}  // namespace pippin
