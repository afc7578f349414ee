#include "mil/opset.h"

#include <cctype>

#include "base/require.h"

namespace pippin::mil {
namespace {

struct Release {
  Opset opset;
  std::string_view name;
  int ios;
  int macos;
};

constexpr Release kReleases[] = {
    {Opset::kCoreML5, "CoreML5", 15, 12}, {Opset::kCoreML6, "CoreML6", 16, 13},
    {Opset::kCoreML7, "CoreML7", 17, 14}, {Opset::kCoreML8, "CoreML8", 18, 15},
    {Opset::kCoreML9, "CoreML9", 26, 26},
};

const Release& release_of(Opset opset) {
  PIPPIN_CHECK(kOldestOpset <= opset && opset <= kNewestOpset);
  return kReleases[specification_version(opset) - specification_version(kOldestOpset)];
}

}  // namespace

std::string_view to_string(Opset opset) { return release_of(opset).name; }

std::optional<Opset> find_opset(std::string_view name) {
  for (const Release& release : kReleases) {
    if (release.name == name) return release.opset;
  }
  return std::nullopt;
}

std::string oldest_os(Opset opset) {
  const Release& release = release_of(opset);
  return format_text("iOS {} / macOS {}", release.ios, release.macos);
}

Opset parse_min_os(std::string_view os) {
  std::string lower(os);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));

  std::vector<std::string> ios, macos;
  for (const Release& release : kReleases) {
    ios.push_back(format_text("ios{}", release.ios));
    macos.push_back(format_text("macos{}", release.macos));
    if (lower == ios.back() || lower == macos.back()) return release.opset;
  }
  fail("{} is not an OS release that runs ML Programs\n  help: choose from {}, {}", quote(os),
       join(ios), join(macos));
}

}  // namespace pippin::mil
