// Depthwise convolution and pooling, with channels in the lanes.
#include "runtime/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/kernels/window.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pippin::cpu::HWY_NAMESPACE {
namespace {

// Output pixels whose sums are in registers together, and which share their loads.
constexpr int kPixels = 8;

// With 32 registers and few loads in each cycle, a longer run of pixels is faster.
constexpr int kMostPixels = HWY_TARGET == HWY_AVX3 ? 14 : kPixels;

// Where the output pixels of a tile, from x on, read: bit i of `inside` tells if input pixel
// first + i exists.
struct Reach {
  int64_t x;
  int64_t first;
  uint32_t inside;
};

// These hide where a value came from. GCC would otherwise compute every address and flag of a tile
// beforehand and spill them, and load an input again for each of its taps.
template <class Scalar>
HWY_INLINE void hold_in_register(Scalar& value) {
  asm volatile("" : "+r"(value));
}
HWY_INLINE void hold_in_register([[maybe_unused]] Vec& value) {
#if PIPPIN_AVX
  asm("" : "+v"(value.raw));
#endif
}

template <int kCount, int kTaps, int kStride, bool kAtEdge>
HWY_NOINLINE void depthwise_tile(const WindowLine& w, const float* weights, const Finish& finish,
                                 Reach reach) {
  constexpr int kSpan = (kCount - 1) * kStride + kTaps;
  const int64_t channels = w.out.columns, out_stride = w.out.stride;
  const int64_t pixel_bytes = w.pixel_stride * int64_t{sizeof(float)};
  const std::span<const float* const> lines = w.lines;
  const float* bias = finish.bias;
  float* const first_out = w.out.data + reach.x * out_stride;
  const Vec low = splat(finish.low), high = splat(finish.high);
  const bool clamps = finish.clamps();
  int64_t count = w.out.rows - reach.x;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t c = std::min(next, channels - kLanes);  // The last vector may overlap.
    Vec sums[kCount];
    PIPPIN_UNROLL for (int x = 0; x < kCount; ++x) sums[x] = load(bias + c);

    const float* weight = weights + c;
    for (const float* line : lines) {
      Vec taps[kTaps];
      PIPPIN_UNROLL for (int t = 0; t < kTaps; ++t, weight += channels) taps[t] = load(weight);
      // An integer, since it may begin in the padding.
      uintptr_t at = reinterpret_cast<uintptr_t>(line + c) + reach.first * pixel_bytes;
      if (kAtEdge) hold_in_register(reach.inside);
      PIPPIN_UNROLL for (int i = 0; i < kSpan; ++i, at += pixel_bytes) {
        hold_in_register(at);
        if (kAtEdge && HWY_UNLIKELY(!(reach.inside & 1u << i))) continue;
        Vec input = load(reinterpret_cast<const float*>(at));
        hold_in_register(input);
        PIPPIN_UNROLL for (int x = 0; x < kCount; ++x) {
          const int t = i - x * kStride;
          if (0 <= t && t < kTaps) sums[x] = hn::MulAdd(input, taps[t], sums[x]);
        }
      }
    }

    if (clamps) {
      PIPPIN_UNROLL for (Vec& sum : sums) sum = at_most(at_least(sum, low), high);
    }
    float* out = first_out + c;
    if (kAtEdge) hold_in_register(count);
    PIPPIN_UNROLL for (int x = 0; x < kCount; ++x) {
      if (kAtEdge && x >= count) break;
      if (x > 0) out += out_stride;
      hold_in_register(out);
      store(sums[x], out);
    }
  }
}

template <int kTaps, int kStride, int kCount = kMostPixels>
void depthwise_tiles(const WindowLine& w, const float* weights, const Finish& finish) {
  if constexpr (kCount > kPixels) {
    if (round_up(w.out.rows, kCount) > round_up(w.out.rows, kPixels) + w.out.rows / 8) {
      return depthwise_tiles<kTaps, kStride, kPixels>(w, weights, finish);
    }
  }
  constexpr int64_t kSpan = (kCount - 1) * kStride + kTaps;
  static_assert(kSpan < 32);
  const auto bits_below = [](int64_t n) { return (1u << std::clamp<int64_t>(n, 0, +kSpan)) - 1; };
  for (int64_t x = 0; x < w.out.rows; x += kCount) {
    const int64_t first = x * kStride - w.pad;
    const Reach reach{x, first, bits_below(w.width - first) & ~bits_below(-first)};
    if (reach.inside == bits_below(kSpan) && x + kCount <= w.out.rows) {
      depthwise_tile<kCount, kTaps, kStride, false>(w, weights, finish, reach);
    } else {
      depthwise_tile<kCount, kTaps, kStride, true>(w, weights, finish, reach);
    }
  }
}

// Any window. The pixels share only the weights, which is enough to keep the multipliers busy.
template <class Count>
HWY_INLINE void depthwise_any_tile(const WindowLine& w, const float* weight, const Finish& finish,
                                   int64_t x, int64_t c, Count lanes) {
  const int64_t channels = w.out.columns, step = w.stride * w.pixel_stride;
  Vec sums[kPixels];
  PIPPIN_UNROLL for (Vec& sum : sums) sum = load(finish.bias + c, lanes);
  for (const float* line : w.lines) {
    for (int64_t t = 0; t < w.taps; ++t, weight += channels) {
      const Vec tap = load(weight + c, lanes);
      const int64_t first = x * w.stride + t * w.dilation - w.pad, at = first * w.pixel_stride + c;
      const auto add_pixel = [&](int i) PIPPIN_LAMBDA {
        sums[i] = hn::MulAdd(load(line + (at + i * step), lanes), tap, sums[i]);
      };
      if (HWY_LIKELY(first >= 0 && first + (kPixels - 1) * w.stride < w.width)) {
        PIPPIN_UNROLL for (int i = 0; i < kPixels; ++i) add_pixel(i);
      } else {
        PIPPIN_UNROLL for (int i = 0; i < kPixels; ++i) {
          if (const int64_t pixel = first + i * w.stride; 0 <= pixel && pixel < w.width)
            add_pixel(i);
        }
      }
    }
  }
  PIPPIN_UNROLL for (int i = 0; i < kPixels; ++i) {
    if (x + i >= w.out.rows) continue;
    store(clamp(sums[i], finish.low, finish.high), w.out.data + (x + i) * w.out.stride + c, lanes);
  }
}

void depthwise(const WindowLine& w, const float* weights, const Finish& finish) {
  if (kLanes > 1 && w.out.columns >= kLanes && w.dilation == 1) {
    if (w.taps == 3 && w.stride == 1) return depthwise_tiles<3, 1>(w, weights, finish);
    if (w.taps == 3 && w.stride == 2) return depthwise_tiles<3, 2>(w, weights, finish);
    if (w.taps == 5 && w.stride == 1) return depthwise_tiles<5, 1>(w, weights, finish);
    if (w.taps == 5 && w.stride == 2) return depthwise_tiles<5, 2>(w, weights, finish);
    if (w.taps == 7 && w.stride == 1) return depthwise_tiles<7, 1>(w, weights, finish);
  }
  for (int64_t x = 0; x < w.out.rows; x += kPixels) {
    for_vectors(w.out.columns, [&](int64_t c, auto lanes) PIPPIN_LAMBDA {
      depthwise_any_tile(w, weights, finish, x, c, lanes);
    });
  }
}

// The taps of one output pixel that fall inside the input line.
struct TapRange {
  int64_t begin, end;
  int64_t offset;  // Of tap 0 in a line, in floats.
  int64_t step;

  HWY_INLINE TapRange(const WindowLine& w, int64_t x) : begin(0), end(w.taps) {
    const int64_t first = x * w.stride - w.pad;
    while (begin < end && first + begin * w.dilation < 0) ++begin;
    while (begin < end && first + (end - 1) * w.dilation >= w.width) --end;
    offset = first * w.pixel_stride;
    step = w.dilation * w.pixel_stride;
  }
};

template <class Combine, int kVectors, class Count>
HWY_INLINE void pool_channels(const WindowLine& w, const TapRange& taps, int64_t c, Count lanes,
                              float scale, float* out) {
  Vec results[kVectors];
  PIPPIN_UNROLL for (Vec& result : results) result = splat(Combine::kIdentity);
  for (const float* line : w.lines) {
    for (int64_t t = taps.begin; t < taps.end; ++t) {
      const float* pixel = line + (taps.offset + t * taps.step + c);
      PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        results[v] = Combine::apply(results[v], load(pixel + v * kLanes, lanes));
      }
    }
  }
  PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
    store(results[v] * splat(scale), out + c + v * kLanes, lanes);
  }
}

template <class Combine>
HWY_INLINE void pool_pixel(const WindowLine& w, int64_t x, float scale) {
  const TapRange taps(w, x);
  const int64_t channels = w.out.columns;
  float* out = w.out.data + x * w.out.stride;
  int64_t c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) {
    pool_channels<Combine, 4>(w, taps, c, Whole(), scale, out);
  }
  for_vectors(channels - c, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
    pool_channels<Combine, 1>(w, taps, c + i, lanes, scale, out);
  });
}

void max_pool(const WindowLine& w) {
  for (int64_t x = 0; x < w.out.rows; ++x) pool_pixel<Maximum>(w, x, 1);
}

void sum_pool(const WindowLine& w, const float* pixel_scales, float scale) {
  for (int64_t x = 0; x < w.out.rows; ++x) pool_pixel<Sum>(w, x, pixel_scales[x] * scale);
}

}  // namespace

void add_window_kernels(Kernels& kernels) {
  kernels.depthwise = depthwise;
  kernels.max_pool = max_pool;
  kernels.sum_pool = sum_pool;
}

}  // namespace pippin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
