// Opsets, and the operating systems that first had them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "mil/program.h"

namespace pippin::mil {

inline constexpr Opset kOldestOpset = Opset::kCoreML5;
inline constexpr Opset kNewestOpset = Opset::kCoreML9;

constexpr int specification_version(Opset opset) { return static_cast<int>(opset); }

std::string_view to_string(Opset opset);  // "CoreML7"
std::optional<Opset> find_opset(std::string_view name);

std::string oldest_os(Opset opset);  // "iOS 17 / macOS 14"

// The newest opset that "ios17" or "macos14" can load. Throws an Error that lists the choices.
Opset parse_min_os(std::string_view os);

}  // namespace pippin::mil
