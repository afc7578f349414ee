// Kernels that look at a whole row or column: reductions, softmax, layer norm and transposition.
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pippin::cpu::HWY_NAMESPACE {
namespace {

// Faster than `Maximum`, for callers to which a NaN will show in any case.
struct LooseMaximum {
  static constexpr float kIdentity = -kInfinity;
  static HWY_INLINE Vec apply(Vec a, Vec b) { return hn::Max(a, b); }
};

template <class Combine>
HWY_INLINE float combine_lanes(Vec v) {
  if constexpr (std::is_same_v<Combine, Sum>) return lane_sum(v);
  if constexpr (std::is_same_v<Combine, LooseMaximum>) return first_lane(hn::MaxOfLanes(Tag(), v));
  float lanes[kLanes];
  store(v, lanes);
  for (const float lane : lanes) v = Combine::apply(v, splat(lane));
  return first_lane(v);
}

// Combines term(index, lanes) over a row. Long rows go in pieces, which keeps sums accurate.
template <class Combine, class Term>
HWY_INLINE float reduce_terms(int64_t count, const Term& term) {
  constexpr int kVectors = 4, kStep = kVectors * kLanes, kPiece = 128 * kStep;
  const Vec identity = splat(Combine::kIdentity);
  Vec total = identity;
  int64_t done = 0;
  while (done + kStep <= count) {
    Vec parts[kVectors] = {identity, identity, identity, identity};
    for (const int64_t end = std::min(count, done + kPiece); done + kStep <= end; done += kStep) {
      PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
        parts[v] = Combine::apply(parts[v], term(done + v * kLanes, Whole()));
      }
    }
    total = Combine::apply(total, Combine::apply(Combine::apply(parts[0], parts[1]),
                                                 Combine::apply(parts[2], parts[3])));
  }
  for_vectors(count - done, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
    total = Combine::apply(total, filled(term(done + i, lanes), lanes, identity));
  });
  return combine_lanes<Combine>(total);
}

template <class Combine>
float reduce_row(const float* x, int64_t count) {
  return reduce_terms<Combine>(
      count, [=](int64_t i, auto lanes) PIPPIN_LAMBDA { return load(x + i, lanes); });
}

template <class Combine>
void reduce_columns(Rows x, int64_t count, int64_t columns, float scale, float* out) {
  // A band of rows stays in the cache while it is crossed, and is a piece of the sum.
  const int64_t band = columns <= 4 * kLanes ? 256 : 32;
  std::fill_n(out, columns, Combine::kIdentity);
  for (int64_t first = 0; first < count; first += band) {
    const int64_t end = std::min(count, first + band);
    const Vec factor = splat(end == count ? scale : 1);
    for_vectors(columns, [&](int64_t c, auto lanes) PIPPIN_LAMBDA {
      const auto with_row = [&](Vec v, int64_t row) PIPPIN_LAMBDA {
        return Combine::apply(v, load(x.data + row * x.stride + c, lanes));
      };
      Vec even = splat(Combine::kIdentity), odd = even;
      int64_t row = first;
      for (; row + 2 <= end; row += 2) even = with_row(even, row), odd = with_row(odd, row + 1);
      if (row < end) even = with_row(even, row);
      const Vec total = Combine::apply(load(out + c, lanes), Combine::apply(even, odd));
      store(total * factor, out + c, lanes);
    });
  }
}

// Writes exp(x - max), and returns its sum.
HWY_INLINE float exponentiate(const float* x, float max, int64_t count, float* out) {
  return reduce_terms<Sum>(count, [=](int64_t i, auto lanes) PIPPIN_LAMBDA {
    const Vec power = bounded_exp(load(x + i, lanes) - splat(max));
    store(power, out + i, lanes);
    return power;
  });
}

// The largest of the powers is 1. Where it is nearly all of their sum, it has swallowed the digits
// of the rest, which are then added up again without it.
HWY_INLINE float log_of_sum(float sum, const float* powers, int64_t count) {
  if (!(sum < 1.125f)) return std::log(sum);
  return std::log1p(reduce_terms<Sum>(count, [=](int64_t i, auto lanes) PIPPIN_LAMBDA {
    const Vec power = load(powers + i, lanes);
    return hn::IfThenElseZero(hn::Lt(power, splat(0.5f)), power);
  }));
}

template <bool kLog>
void softmax(Rows rows, Block out) {
  for (int64_t row = 0; row < out.rows; ++row) {
    const float* x = rows.data + row * rows.stride;
    float* to = out.data + row * out.stride;
    const float max = reduce_row<LooseMaximum>(x, out.columns);
    const float sum = exponentiate(x, max, out.columns, to);
    const Vec norm = splat(kLog ? log_of_sum(sum, to, out.columns) : 1 / sum);
    for_vectors(out.columns, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
      store(kLog ? load(x + i, lanes) - splat(max) - norm : load(to + i, lanes) * norm, to + i,
            lanes);
    });
  }
}

// Returns the maximum.
HWY_INLINE float add_mask(float* x, const RowReader& mask, int64_t count) {
  return reduce_terms<LooseMaximum>(count, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
    const Vec score = load(x + i, lanes) + mask(i, lanes);
    store(score, x + i, lanes);
    return score;
  });
}

void softmax_step(Block scores, Rows mask, SoftmaxState* states, float* decays) {
  // A band's maxima come first, so that no row waits for its own, and it stays in the cache.
  constexpr int kBand = std::min(kLanes, 8);
  for (int64_t first = 0; first < scores.rows; first += kBand) {
    const int64_t count = std::min<int64_t>(kBand, scores.rows - first);
    float shifts[kLanes] = {}, factors[kLanes] = {}, sums[kLanes];
    for (int64_t i = 0; i < count; ++i) {
      float* x = scores.data + (first + i) * scores.stride;
      const float max = mask.data ? add_mask(x, RowReader(mask, first + i), scores.columns)
                                  : reduce_row<LooseMaximum>(x, scores.columns);
      float& running = states[first + i].max;
      const float before = std::exchange(running, std::max(running, max));
      shifts[i] = running == -kInfinity ? 0 : running;  // A masked row gives zeros.
      factors[i] = before - shifts[i];
    }
    for (int64_t i = 0; i < count; ++i) {
      float* x = scores.data + (first + i) * scores.stride;
      const Vec shift = splat(shifts[i]);
      sums[i] = reduce_terms<Sum>(scores.columns, [=](int64_t k, auto lanes) PIPPIN_LAMBDA {
        const Vec power = power_of_two((load(x + k, lanes) - shift) * splat(kLog2OfE));
        store(power, x + k, lanes);
        return power;
      });
    }
    store(power_of_two(load(factors) * splat(kLog2OfE)), factors);
    for (int64_t i = 0; i < count; ++i) {
      decays[first + i] = factors[i];
      states[first + i].sum = states[first + i].sum * factors[i] + sums[i];
    }
  }
}

void layer_norm(Rows rows, Rows scale, Rows bias, float epsilon, Block out) {
  const RowReader read_scale(scale, 0), read_bias(bias, 0);
  const int64_t count = out.columns;
  for (int64_t row = 0; row < out.rows; ++row) {
    const float* x = rows.data + row * rows.stride;
    float* to = out.data + row * out.stride;
    const Vec mean = splat(reduce_row<Sum>(x, count) / count);
    const float squares = reduce_terms<Sum>(count, [=](int64_t i, auto lanes) PIPPIN_LAMBDA {
      const Vec centred = load(x + i, lanes) - mean;
      return centred * centred;
    });
    const Vec factor = splat(1) / hn::Sqrt(splat(squares / count + epsilon));
    for_vectors(count, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
      const Vec normal = (load(x + i, lanes) - mean) * factor;
      store(hn::MulAdd(normal, read_scale(i, lanes), read_bias(i, lanes)), to + i, lanes);
    });
  }
}

template <int kVectors, class Count>
HWY_INLINE void blend_vectors(Rows x, const int64_t* indices, const float* weights, int64_t taps,
                              Count lanes, float* out) {
  Vec sums[kVectors];
  PIPPIN_UNROLL for (Vec& sum : sums) sum = zero();
  for (int64_t t = 0; t < taps; ++t) {
    const float* row = x.data + indices[t] * x.stride;
    PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(splat(weights[t]), load(row + v * kLanes, lanes), sums[v]);
    }
  }
  PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[v], out + v * kLanes, lanes);
}

void blend_rows(Rows x, const int64_t* indices, const float* weights, int64_t taps, Block out) {
  constexpr int kVectors = 4;
  for (int64_t row = 0; row < out.rows; ++row, indices += taps, weights += taps) {
    float* to = out.data + row * out.stride;
    int64_t c = 0;
    for (; c + kVectors * kLanes <= out.columns; c += kVectors * kLanes) {
      blend_vectors<kVectors>({x.data + c, x.stride}, indices, weights, taps, Whole(), to + c);
    }
    for_vectors(out.columns - c, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
      blend_vectors<1>({x.data + c + i, x.stride}, indices, weights, taps, lanes, to + c + i);
    });
  }
}

void transpose_elements(Rows x, Block out, int64_t first_row, int64_t first_column) {
  for (int64_t column = first_column; column < out.columns; ++column) {
    for (int64_t row = first_row; row < out.rows; ++row) {
      std::memcpy(out.data + row * out.stride + column, x.data + column * x.stride + row, 4);
    }
  }
}

#if HWY_TARGET == HWY_SCALAR
void transpose(Rows x, Block out) { transpose_elements(x, out, 0, 0); }
#else
HWY_INLINE void transpose_4x4(const float* x, int64_t x_stride, float* out, int64_t out_stride) {
  const hn::FixedTag<float, 4> d;
  const auto a = hn::LoadU(d, x), b = hn::LoadU(d, x + x_stride);
  const auto c = hn::LoadU(d, x + 2 * x_stride), e = hn::LoadU(d, x + 3 * x_stride);
  const auto ac_low = hn::InterleaveLower(d, a, c), ac_high = hn::InterleaveUpper(d, a, c);
  const auto be_low = hn::InterleaveLower(d, b, e), be_high = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, out);
  hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, out + out_stride);
  hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, out + 2 * out_stride);
  hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, out + 3 * out_stride);
}

void transpose(Rows x, Block out) {
  const int64_t rows = out.rows & ~3, columns = out.columns & ~3;
  if (out.columns == 3 && out.stride == 3) {  // The colour planes of a picture.
    const hn::FixedTag<float, 4> d;
    for (int64_t row = 0; row < rows; row += 4) {
      const float* red = x.data + row;
      hn::StoreInterleaved3(hn::LoadU(d, red), hn::LoadU(d, red + x.stride),
                            hn::LoadU(d, red + 2 * x.stride), d, out.data + row * 3);
    }
    return transpose_elements(x, out, rows, 0);
  }
  constexpr int kBand = 16;  // A cache line of each output row.
  for (int64_t band = 0; band < columns; band += kBand) {
    const int64_t end = std::min(columns, band + kBand);
    for (int64_t row = 0; row < rows; row += 4) {
      for (int64_t column = band; column < end; column += 4) {
        transpose_4x4(x.data + column * x.stride + row, x.stride,
                      out.data + row * out.stride + column, out.stride);
      }
    }
  }
  transpose_elements(x, {out.data, out.stride, out.rows, columns}, rows, 0);
  transpose_elements(x, out, 0, columns);
}
#endif

}  // namespace

void add_row_kernels(Kernels& kernels) {
  kernels.sum = {reduce_row<Sum>, reduce_columns<Sum>};
  kernels.min = {reduce_row<Minimum>, reduce_columns<Minimum>};
  kernels.max = {reduce_row<Maximum>, reduce_columns<Maximum>};
  kernels.softmax = softmax<false>;
  kernels.log_softmax = softmax<true>;
  kernels.softmax_step = softmax_step;
  kernels.layer_norm = layer_norm;
  kernels.blend_rows = blend_rows;
  kernels.transpose = transpose;
}

}  // namespace pippin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
