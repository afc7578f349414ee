// The transforms of Winograd's minimal filtering (Lavin and Gray, 2016), with channels in the
// lanes.
#include "runtime/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pippin::cpu::HWY_NAMESPACE {
namespace {

// F(2, 3), from the points 0, 1, -1 and infinity.
struct TileOf2 {
  static constexpr int kTile = 2;
  static constexpr int kSide = 4;

  static HWY_INLINE void weights(const Vec (&g)[3], Vec (&u)[kSide]) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * splat(0.5f);
    u[2] = (g[0] + g[2] - g[1]) * splat(0.5f);
    u[3] = g[2];
  }
  static HWY_INLINE void input(const Vec (&d)[kSide], Vec (&v)[kSide]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  static HWY_INLINE void output(const Vec (&m)[kSide], Vec (&y)[kTile]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// F(4, 3), from 0, ±a, ±b and infinity. With a = 1/√2 and b = √2 the rounding error is half of
// what the usual 1 and 2 give.
struct TileOf4 {
  static constexpr int kTile = 4;
  static constexpr int kSide = 6;
  static constexpr float kA = 0.707106781f;
  static constexpr float kB = 1.414213562f;

  // x + factor * y
  static HWY_INLINE Vec plus(Vec x, float factor, Vec y) { return hn::MulAdd(splat(factor), y, x); }

  static HWY_INLINE void weights(const Vec (&g)[3], Vec (&u)[kSide]) {
    const Vec even_a = plus(g[0], 0.5f, g[2]), even_b = plus(g[0], 2, g[2]);
    u[0] = g[0];
    u[1] = plus(even_a, kA, g[1]) * splat(-2.0f / 3);
    u[2] = plus(even_a, -kA, g[1]) * splat(-2.0f / 3);
    u[3] = plus(even_b, kB, g[1]) * splat(1.0f / 6);
    u[4] = plus(even_b, -kB, g[1]) * splat(1.0f / 6);
    u[5] = g[2];
  }
  static HWY_INLINE void input(const Vec (&d)[kSide], Vec (&v)[kSide]) {
    const Vec even_a = plus(d[4], -2, d[2]), odd_a = plus(d[3], -2, d[1]);
    const Vec even_b = plus(d[4], -0.5f, d[2]), odd_b = plus(d[3], -0.5f, d[1]);
    v[0] = plus(d[0] + d[4], -2.5f, d[2]);
    v[1] = plus(even_a, kA, odd_a);
    v[2] = plus(even_a, -kA, odd_a);
    v[3] = plus(even_b, kB, odd_b);
    v[4] = plus(even_b, -kB, odd_b);
    v[5] = plus(d[1] + d[5], -2.5f, d[3]);
  }
  static HWY_INLINE void output(const Vec (&m)[kSide], Vec (&y)[kTile]) {
    const Vec even_a = m[1] + m[2], odd_a = (m[1] - m[2]) * splat(kA);
    const Vec even_b = m[3] + m[4], odd_b = (m[3] - m[4]) * splat(kB);
    y[0] = m[0] + even_a + even_b;
    y[1] = odd_a + odd_b;
    y[2] = plus(even_b + even_b, 0.5f, even_a);
    y[3] = plus(plus(m[5], 2, odd_b), 0.5f, odd_a);
  }
};

// Applies a transform along a line, or down the columns of a square and then along its rows.
// read(row, column) gives the elements, and write(row, column, value) takes the results.
template <int kAxes, int kIn, int kOut, void (&transform)(const Vec (&)[kIn], Vec (&)[kOut]),
          class Read, class Write>
HWY_INLINE void transform_tile(const Read& read, const Write& write) {
  constexpr int kRows = kAxes == 1 ? 1 : kOut;
  Vec half_done[kRows][kIn];
  if constexpr (kAxes == 1) {
    PIPPIN_UNROLL for (int column = 0; column < kIn; ++column) half_done[0][column] =
        read(0, column);
  } else {
    for (int column = 0; column < kIn; ++column) {
      Vec in[kIn], out[kOut];
      PIPPIN_UNROLL for (int row = 0; row < kIn; ++row) in[row] = read(row, column);
      transform(in, out);
      PIPPIN_UNROLL for (int row = 0; row < kOut; ++row) half_done[row][column] = out[row];
    }
  }
  for (int row = 0; row < kRows; ++row) {
    Vec out[kOut];
    transform(half_done[row], out);
    PIPPIN_UNROLL for (int column = 0; column < kOut; ++column) write(row, column, out[column]);
  }
}

// For weights and inputs alike.
template <int kAxes, int kIn, int kSide, void (&transform)(const Vec (&)[kIn], Vec (&)[kSide])>
void to_planes(const float* const* rows, Block planes) {
  for_vectors(planes.columns, [=](int64_t c, auto lanes) PIPPIN_LAMBDA {
    transform_tile<kAxes, kIn, kSide, transform>(
        [=](int y, int x) PIPPIN_LAMBDA { return load(rows[y * kIn + x] + c, lanes); },
        [=](int y, int x, Vec v)
            PIPPIN_LAMBDA { store(v, planes.data + (y * kSide + x) * planes.stride + c, lanes); });
  });
}

template <class F, int kAxes>
void from_planes(Rows planes, Block out, TilePixels pixels, const Finish& finish) {
  const Rows addend = finish.addend;
  const float low = finish.low, high = finish.high;
  for_vectors(out.columns, [=, &finish](int64_t c, auto lanes) PIPPIN_LAMBDA {
    const Vec bias = load(finish.bias + c, lanes);
    transform_tile<kAxes, F::kSide, F::kTile, F::output>(
        [=](int y, int x) PIPPIN_LAMBDA {
          return load(planes.data + (y * F::kSide + x) * planes.stride + c, lanes);
        },
        [=](int y, int x, Vec v) PIPPIN_LAMBDA {
          if (y >= pixels.lines || x >= out.rows) return;
          const int64_t row = y * pixels.line_pitch + x * pixels.pixel_pitch;
          v = v + bias;
          if (addend.data) v = v + load(addend.data + row * addend.stride + c, lanes);
          store(clamp(v, low, high), out.data + row * out.stride + c, lanes);
        });
  });
}

template <class F, int kAxes>
constexpr WinogradKernels kKernels = {F::kTile, kAxes, to_planes<kAxes, 3, F::kSide, F::weights>,
                                      to_planes<kAxes, F::kSide, F::kSide, F::input>,
                                      from_planes<F, kAxes>};

}  // namespace

void add_winograd_kernels(Kernels& kernels) {
  kernels.winograd = {kKernels<TileOf2, 2>, kKernels<TileOf4, 2>, kKernels<TileOf4, 1>};
}

}  // namespace pippin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
