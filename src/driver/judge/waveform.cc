#include "driver/judge/waveform.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "base/format.h"
#include "driver/judge/values.h"

namespace pippin {
namespace {

constexpr int kFrame = 256;
using Spectrum = std::array<std::complex<double>, kFrame>;

const Spectrum& roots_of_unity() {
  static const Spectrum roots = [] {
    Spectrum all;
    for (int i = 0; i < kFrame; ++i) all[i] = std::polar(1.0, -2 * std::numbers::pi * i / kFrame);
    return all;
  }();
  return roots;
}

// Of the frame from `start`, under a Hann window. The bins are in bit-reversed order.
Spectrum spectrum_at(std::span<const float> samples, int64_t start) {
  const Spectrum& roots = roots_of_unity();
  Spectrum bins;
  for (int i = 0; i < kFrame; ++i) {
    if (start + i >= 0 && start + i < std::ssize(samples))
      bins[i] = samples[start + i] * (1 - roots[i].real());
  }
  for (int half = kFrame / 2; half > 0; half /= 2) {
    for (int i = 0; i < kFrame; ++i) {
      if ((i & half) != 0) continue;
      const std::complex<double> difference = bins[i] - bins[i + half];
      bins[i] += bins[i + half];
      bins[i + half] = difference * roots[i % half * (kFrame / 2 / half)];
    }
  }
  return bins;
}

double spectral_figure(std::span<const float> got, std::span<const float> want) {
  double signal = 0;
  double noise = 0;
  for (int64_t start = -kFrame / 2; start < std::ssize(want); start += kFrame / 2) {
    const Spectrum heard = spectrum_at(got, start);
    const Spectrum meant = spectrum_at(want, start);
    for (int bin = 0; bin < kFrame; ++bin) {
      const double error = std::sqrt(std::norm(heard[bin])) - std::sqrt(std::norm(meant[bin]));
      signal += std::norm(meant[bin]);
      noise += error * error;
    }
  }
  return decibels(std::sqrt(signal), std::sqrt(noise));
}

double sample_figure(std::span<const float> got, std::span<const float> want) {
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    const double sample = want[i];
    signal += sample * sample;
    noise += (got[i] - sample) * (got[i] - sample);
  }
  return decibels(std::sqrt(signal), std::sqrt(noise));
}

}  // namespace

bool is_waveform(const Tensor& tensor) {
  constexpr int64_t kFewestSamples = 4096, kMostRows = 8;
  if (tensor.size() < kFewestSamples) return false;
  int64_t length = 1;
  for (const int64_t size : tensor.shape()) length = size > 1 ? size : length;
  if (length < kFewestSamples || tensor.size() > kMostRows * length) return false;

  double sum = 0;
  double energy = 0;
  double with_previous = 0;
  int64_t crossings = 0;
  double previous = 0;
  for (const double sample : tensor.data<float>()) {
    sum += sample;
    energy += sample * sample;
    with_previous += sample * previous;
    crossings += sample * previous < 0;
    previous = sample;
  }
  const bool is_centred = 10 * sum * sum < energy * tensor.size();
  return is_centred && 2 * with_previous > energy && crossings * kFrame > tensor.size();
}

void judge_waveform(const Tensor& actual, const Tensor& expected, double min_psnr,
                    Judgement& result) {
  // Magnitudes are blind to a wave that is upside down or late, so the samples count too.
  constexpr double kAllowanceForPhaseDb = 20;
  const std::span<const float> got = actual.data<float>();
  const std::span<const float> want = expected.data<float>();
  result.measure = Measure::kWaveform;
  result.psnr_db =
      std::min(spectral_figure(got, want), sample_figure(got, want) + kAllowanceForPhaseDb);
  result.problem = result.psnr_db >= min_psnr
                       ? ""
                       : format_text("the error is within {} dB of the sound", min_psnr);
}

}  // namespace pippin
