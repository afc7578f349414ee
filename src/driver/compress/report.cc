#include "driver/compress/report.h"

#include <algorithm>

#include "base/format.h"

namespace pippin {

int64_t CompressionReport::bytes() const {
  int64_t total = 0;
  for (const CompressedPart& weight : weights) total += weight.bytes;
  return total;
}

int64_t CompressionReport::float_bytes() const {
  int64_t total = 0;
  for (const CompressedPart& weight : weights) total += weight.float_bytes;
  return total;
}

int64_t count_compressed(const CompressedParts& parts) {
  return std::ranges::count(parts, false, &CompressedPart::is_float);
}

std::string describe_weights(const CompressionReport& report) {
  const auto count_in = [&](std::string_view format) {
    return std::ranges::count(report.weights, format, &CompressedPart::format);
  };
  const std::string_view asked = to_string(report.format);
  std::string counts = format_text("{} as {}", count_of(count_in(asked), "tensor"), asked);
  for (const std::string_view other : {"int8", "float"}) {
    if (other != asked && count_in(other) > 0)
      counts += format_text(", {} as {}", count_in(other), other);
  }
  return format_text("{}: {}, from {}", counts, byte_size(report.bytes()),
                     byte_size(report.float_bytes()));
}

Notes describe_widenings(const CompressionReport& report) {
  constexpr size_t kMostNamed = 12;
  Notes notes;
  const auto add_note = [&](const CompressedParts& parts, const char* id, std::string_view noun) {
    std::vector<std::string> lines;
    for (const CompressedPart& part : parts) {
      if (part.widenings > 0) lines.push_back(format_text("{}: {}", part.layer, part.format));
    }
    const size_t count = lines.size();
    if (count == 0) return;
    if (count > kMostNamed) {
      lines.resize(kMostNamed);
      lines.push_back(format_text("and {} more", count - kMostNamed));
    }
    notes.push_back(
        make_note(id, format_text("to reach ⟦min_psnr⟧, more bits are kept for {}:\n  {}",
                                  count_of(count, noun), join(lines, "\n  "))));
  };
  add_note(report.weights, "weights-keep-bits", "weight");
  add_note(report.activations, "activations-keep-bits", "activation");
  return notes;
}

}  // namespace pippin
