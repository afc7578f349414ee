#include "compiler/compress/formats.h"

#include "base/require.h"
#include "mil/opset.h"

namespace pippin::compress {

EnumNames enum_names(WeightFormat) {
  static constexpr std::string_view kNames[] = {"int8", "int4", "palette4", "palette6", "palette8"};
  return kNames;
}

EnumNames enum_names(ActivationFormat) {
  static constexpr std::string_view kNames[] = {"int8"};
  return kNames;
}

int bits_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::kInt4:
    case WeightFormat::kPalette4: return 4;
    case WeightFormat::kPalette6: return 6;
    case WeightFormat::kInt8:
    case WeightFormat::kPalette8: return 8;
  }
  PIPPIN_UNREACHABLE();
}

bool is_palette(WeightFormat format) {
  return format != WeightFormat::kInt8 && format != WeightFormat::kInt4;
}

void require_format(WeightFormat format, mil::Opset opset) {
  const bool is_int4 = format == WeightFormat::kInt4;
  const mil::Opset needed = is_int4 ? mil::Opset::kCoreML8 : mil::Opset::kCoreML6;
  require(opset >= needed, "{} weights need {}, and the target is {}\n  help: add {}", format,
          mil::oldest_os(needed), mil::oldest_os(opset),
          is_int4 ? "⟦min_os=ios18⟧, or use ⟦weights=palette4⟧" : "⟦min_os=ios16⟧");
}

void require_format(ActivationFormat format, mil::Opset opset) {
  require(opset >= mil::Opset::kCoreML7,
          "{} activations need {}, and the target is {}\n  help: add ⟦min_os=ios17⟧", format,
          mil::oldest_os(mil::Opset::kCoreML7), mil::oldest_os(opset));
}

}  // namespace pippin::compress
