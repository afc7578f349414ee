#include "compiler/compress/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/hash.h"
#include "ir/ops/matmul.h"
#include "ir/ops/window.h"

namespace pippin::compress {
namespace {

constexpr int64_t kRowsAtOnce = 4;

// Spans of about equal length that keep the taps of a channel together, where they fit.
int64_t span_length(int64_t row_size, int64_t taps) {
  // A kernel's taps have much in common, so a shorter span, 32 channels of 3 by 3, does for them.
  const int64_t longest = taps > 1 ? 288 : 512;
  const int64_t unit = taps <= longest ? taps : 1;
  const int64_t count = ceil_div(row_size, longest / unit * unit);
  return round_up(ceil_div(row_size, count), unit);
}

// What the convolution multiplies by its weights at one place in its result.
class Patches {
 public:
  Patches(Node layer, const Tensor& input, const Bindings& sizes)
      : window_(layer.as<Conv>()->window),
        input_(input),
        kernel_(layer.input(1).shape().from(2).to_ints()),
        pads_(window_.pads_before.substitute(sizes).to_ints()),
        result_(layer.result().shape().from(2).substitute(sizes).to_ints()) {}

  int64_t count() const { return input_.shape()[0] * element_count(result_); }

  void read(int64_t place, float* row) const {
    const Ints& shape = input_.shape();
    const int64_t places = element_count(result_), taps = element_count(kernel_);
    const int64_t plane = element_count({shape.begin() + 2, shape.end()});
    const float* image = input_.data<float>().data() + place / places * shape[1] * plane;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t offset = offset_of(place % places, tap);
      for (int64_t channel = 0; channel < shape[1]; ++channel)
        row[channel * taps + tap] = offset < 0 ? 0 : image[channel * plane + offset];
    }
  }

 private:
  // In a channel's plane, or -1 in the padding.
  int64_t offset_of(int64_t place, int64_t tap) const {
    int64_t offset = 0, stride = 1;
    for (int axis = window_.rank() - 1; axis >= 0; --axis) {
      const int64_t size = input_.shape()[axis + 2];
      const int64_t at = place % result_[axis] * window_.strides[axis] - pads_[axis] +
                         tap % kernel_[axis] * window_.dilations[axis];
      if (at < 0 || at >= size) return -1;
      offset += at * stride;
      stride *= size;
      place /= result_[axis];
      tap /= kernel_[axis];
    }
    return offset;
  }

  const Window& window_;
  const Tensor& input_;
  Ints kernel_, pads_, result_;
};

void add_products(const float* rows, int64_t stride, InputMoments::Span& span) {
  const float *a = rows, *b = a + stride, *c = b + stride, *d = c + stride;
  for (int64_t i = 0; i < span.size; ++i) {
    float* __restrict sums = &span.products[i * span.size];
    const float ai = a[i], bi = b[i], ci = c[i], di = d[i];
    for (int64_t j = 0; j <= i; ++j) sums[j] += (ai * a[j] + bi * b[j]) + (ci * c[j] + di * d[j]);
  }
}

float energy_of(const InputMoments::Span& span, int64_t input) {
  return span.products[input * span.size + input];
}

}  // namespace

InputMoments::InputMoments(Node layer) : layer_(layer) {
  const Conv* conv = layer.as<Conv>();
  const int64_t taps = conv ? element_count(layer.input(1).shape().from(2).to_ints()) : 1;
  const bool is_transposed = !conv && layer.as<Linear>()->transposed;
  row_size_ = layer.input(1).dim(is_transposed ? 0 : 1).value() * taps;
  const int64_t length = span_length(row_size_, taps);
  std::vector<Span> spans;
  for (int64_t first = 0; first < row_size_; first += length) {
    const int64_t size = std::min(length, row_size_ - first);
    spans.push_back({first, static_cast<int>(size), std::vector<float>(size * size)});
  }
  spans_.assign(conv ? conv->groups : 1, spans);
  sums_.resize(groups() * row_size_);
}

void InputMoments::add(const Tensor& input, const Bindings& sizes, int64_t most) {
  std::optional<Patches> patches;
  if (layer_.as<Conv>()) patches.emplace(layer_, input, sizes);
  const int64_t width = std::ssize(sums_);
  const int64_t places = patches ? patches->count() : input.size() / width;
  const int64_t count = std::min(places, most);
  std::vector<float> rows(round_up(count, kRowsAtOnce) * width);
  for (int64_t row = 0; row < count; ++row) {
    // One place from each stretch, but not the same one, which could be a picture's edge each time.
    const int64_t first = row * places / count, end = (row + 1) * places / count;
    const auto scatter = static_cast<int64_t>(hash_combine(1, seen_ + row) >> 33);
    const int64_t place = first + scatter % (end - first);
    if (patches) {
      patches->read(place, &rows[row * width]);
    } else {
      input.read(place * width, width, DType::kF32, &rows[row * width]);
    }
  }
  add_rows(rows, count);
}

void InputMoments::add_rows(const std::vector<float>& rows, int64_t count) {
  const int64_t width = std::ssize(sums_);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t i = 0; i < width; ++i) sums_[i] += rows[row * width + i];
  }
  for (int64_t group = 0; group < groups(); ++group) {
    for (Span& span : spans_[group]) {
      for (int64_t row = 0; row < count; row += kRowsAtOnce)
        add_products(&rows[row * width + group * row_size_ + span.first], width, span);
    }
  }
  seen_ += count;
}

bool InputMoments::is_usable() const {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return seen_ > 0 && std::ranges::all_of(importances(), is_finite);
}

// A mean of a few rows is mostly chance, so it is drawn towards zero.
std::vector<float> InputMoments::means() const {
  constexpr double kImaginedZeros = 4;
  std::vector<float> means;
  for (const double sum : sums_) means.push_back(sum / (seen_ + kImaginedZeros));
  return means;
}

// An input that was silent on the samples may not be on the next, so each counts for something.
std::vector<float> InputMoments::importances() const {
  std::vector<float> energies;
  for (const std::vector<Span>& spans : spans_) {
    for (const Span& span : spans) {
      for (int i = 0; i < span.size; ++i) energies.push_back(energy_of(span, i));
    }
  }
  const double mean = std::accumulate(energies.begin(), energies.end(), 0.0) / energies.size();
  const double floor = 0.05 + 4.0 / seen_;
  for (float& energy : energies) energy = mean == 0 ? 1 : energy / mean + floor;
  return energies;
}

// With H = (I + C) D (I + C)^T, C strictly upper triangular, adding C's share of each error to the
// later weights leaves e H e as only the roundings' own squares, weighted by D.
Feedback InputMoments::feedback(const Span& span) const {
  const int64_t size = span.size;
  Feedback result{std::vector<int>(size), std::vector<float>(size * size)};
  std::vector<int>& order = result.order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return energy_of(span, i); });
  double mean = 0;
  for (int i = 0; i < size; ++i) mean += static_cast<double>(energy_of(span, i)) / size;
  if (mean == 0) return result;

  // The fewer the rows, the more of what they seem to share is chance, and the less it is trusted.
  const double doubt = 0.25 * size / seen_;
  std::vector<float> h(size * size);
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      const auto [low, high] = std::minmax(order[i], order[j]);
      h[i * size + j] = span.products[high * size + low] / mean;
    }
    h[i * size + i] += (0.01 + doubt) * h[i * size + i] + 0.01 + doubt / 4;
  }
  for (int64_t k = size - 1; k > 0; --k) {
    const float* last = &h[k * size];
    for (int64_t i = 0; i < k; ++i) {
      const float share = last[i] / last[k];
      result.carry[i * size + k] = share;
      float* __restrict row = &h[i * size];
      for (int64_t j = 0; j <= i; ++j) row[j] -= share * last[j];
    }
  }
  return result;
}

}  // namespace pippin::compress
