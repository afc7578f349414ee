#include "driver/judge/values.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "driver/judge/channels.h"
#include "driver/judge/lineage.h"
#include "driver/judge/waveform.h"

namespace pippin {
namespace {

// One value alone is blank only as a float that is zero: class 0 is as good an answer as any.
bool is_empty_or_constant(const Tensor& output) {
  if (output.size() == 1) return is_float(output.dtype()) && output.at(0) == 0;
  for (int64_t i = 1; i < output.size(); ++i) {
    if (output.at(i) != output.at(0)) return false;
  }
  return true;
}

// An average hides a few ruined pixels, so none may be off by over ten times what it allows.
void judge_levels(double min_psnr, Judgement& result) {
  constexpr double kAllowanceForOneDb = 20;
  const double worst = decibels(result.peak, result.max_error) + kAllowanceForOneDb;
  result.measure = Measure::kLevels;
  result.psnr_db = std::min(result.psnr_db, worst);
  result.problem = result.psnr_db >= min_psnr
                       ? ""
                       : format_text("values are off by up to {} levels", result.max_error);
}

}  // namespace

Judgement judge_values(const NamedValue& output, const Tensor& actual, const Tensor& expected,
                       double min_psnr) {
  Judgement result{compare(output.name, actual, expected, min_psnr)};
  result.is_blank = is_empty_or_constant(expected);
  if (result.max_error == 0 || result.non_finite > 0) return result;

  if (holds_levels(output.value)) {
    judge_levels(min_psnr, result);
  } else if (is_float(expected.dtype())) {
    const Tensor got = actual.cast(DType::kF32);
    const Tensor want = expected.cast(DType::kF32);
    if (is_waveform(want)) judge_waveform(got, want, min_psnr, result);
    if (result.ok()) judge_channels(output.value, got, want, min_psnr, result);
  }
  return result;
}

double decibels(double signal, double noise) {
  if (noise == 0) return kExactPsnr;
  return std::clamp(20 * std::log10(signal / noise), -kExactPsnr, kExactPsnr);
}

double tolerance_of(double min_psnr) { return std::pow(10, -min_psnr / 20); }

}  // namespace pippin
