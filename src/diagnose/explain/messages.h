// The messages that Core ML, ExecuTorch and ONNX Runtime log, and what they mean.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/enum_names.h"
#include "ir/graph.h"

namespace pippin {

enum class LogRole : uint8_t {
  kFatal,        // The reason for the failure.
  kConsequence,  // It follows from an earlier line.
  kSlow,         // The model runs, but badly.
  kNoise,
};
EnumNames enum_names(LogRole);

struct KnownMessage {
  // Lower-case text, in which "*" stands for anything up to a few lines long.
  std::string_view pattern;
  // A further test of the text from the match's start on; null for none.
  bool (*applies)(std::string_view text) = nullptr;

  LogRole role = LogRole::kFatal;
  std::string_view id;  // That of the finding, if there is one.
  std::string_view meaning;
  std::string_view fix;
  std::string_view source;

  // Whether a node of the source model could have led another converter to this; null if unknown.
  bool (*suspects)(Node node) = nullptr;
};

// Of several that match at one place, the first counts.
std::span<const KnownMessage> known_messages();

}  // namespace pippin
