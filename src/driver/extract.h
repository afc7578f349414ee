// Getting the Core ML models out of an ExecuTorch program, for Xcode or coremltools.
#pragma once

#include <string>
#include <vector>

namespace pippin {

// Writes each delegate's package into `folder`, byte for byte, and returns their paths.
std::vector<std::string> extract_packages(const std::string& program, const std::string& folder);

}  // namespace pippin
