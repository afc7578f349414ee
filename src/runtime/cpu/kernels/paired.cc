// Matrix products that trade a third of their multiplications for additions. See `BalancedRow`.
#include <bit>
#include <type_traits>

#include "runtime/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/kernels/paired.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pippin::cpu::HWY_NAMESPACE {
#if HWY_TARGET == HWY_AVX3
namespace {

// The rows of a tile that is 1, 2, ... vectors wide. Two rows of the panel and two sums of elements
// need registers too.
constexpr int kPairedVectors = 3;
constexpr std::array kPairedTileRows = {8, 8, 7, 5};

// Each step of the inner loop moves one pointer into each operand. The loop is close to the most
// instructions that a core can take, so the other addresses are constant distances from those.
constexpr int64_t kThirdFloats = std::extent_v<decltype(BalancedRow::thirds), 1>;
static_assert(BalancedRow::kMaxDepth / 3 + 2 <= kThirdFloats);

template <int kRows, int kVectors>
HWY_INLINE void add_pair(Tile<kRows, kVectors>& tile, const float* left, const float* right) {
  Vec b0[kVectors], b1[kVectors];
  PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) {
    b0[v] = load(right + v * kLanes);
    b1[v] = load(right + (kVectors + v) * kLanes);
  }
  tile.each([&](Vec& sum, int r, int column) PIPPIN_LAMBDA {
    const float* a = left + r * kBalancedRowFloats;
    const int v = column / kLanes;
    sum = hn::MulAdd(splat(a[0]) + b1[v], splat(a[kThirdFloats]) + b0[v], sum);
  });
}

template <int kRows, int kVectors>
HWY_INLINE void add_term(Tile<kRows, kVectors>& tile, const float* left, const float* right) {
  Vec b[kVectors];
  PIPPIN_UNROLL for (int v = 0; v < kVectors; ++v) b[v] = load(right + v * kLanes);
  tile.each([&](Vec& sum, int r, int column) PIPPIN_LAMBDA {
    sum = hn::MulAdd(splat(left[r * kBalancedRowFloats]), b[column / kLanes], sum);
  });
}

// Rows [row, end), whose number is a multiple of kRows.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_paired_tiles(const PairedProduct& p, const float* bias, int64_t row,
                                        int64_t end, Prefetch& prefetch) {
  constexpr int kWidth = kVectors * kLanes;
  const int64_t third = p.depth / 3, left_over = p.depth % 3;
  Prefetch ahead = prefetch;
  for (; row < end; row += kRows) {
    const BalancedRow* rows = p.rows + row;
    const float *left = reinterpret_cast<const float*>(rows), *right = p.panel;
    const float* const left_end = left + third;
    Tile<kRows, kVectors> tile;
    // What the tile ends by adding, or else overwriting, can arrive meanwhile.
    const Rows last_read = p.finish.addend.data ? p.finish.addend : p.out.as_rows();
    tile.each_in(last_read.data + row * last_read.stride, last_read.stride, Whole(),
                 [](Vec&, const float* at, Whole) PIPPIN_LAMBDA { __builtin_prefetch(at); });
    if (HWY_LIKELY(p.pair_sums)) {
      tile.each([&](Vec& sum, int r, int column) PIPPIN_LAMBDA {
        sum = hn::Neg(load(p.pair_sums + column)) - splat(rows[r].pair_sum);
      });
      for (; left < left_end; ++left, right += 3 * kWidth) {
        ahead.advance();
        add_pair(tile, left, right);
        ahead.advance();
        add_term(tile, left + 2 * kThirdFloats, right + 2 * kWidth);
      }
    } else {
      tile.each([](Vec& sum, int, int) PIPPIN_LAMBDA { sum = zero(); });
      for (; left < left_end; ++left) {
        ahead.advance();
        ahead.advance();
        for (int i = 0; i < 3; ++i, right += kWidth) add_term(tile, left + i * kThirdFloats, right);
      }
    }
    for (int64_t i = 0; i < left_over; ++i) {
      add_term(tile, left + 2 * kThirdFloats + i, right + i * kWidth);
    }

    tile.each([&](Vec& sum, int r, int column) PIPPIN_LAMBDA {
      sum = hn::MulAdd(sum * splat(rows[r].scale), load(p.scales + column), load(bias + column));
    });
    tile.finish(p.out, p.finish, row);
  }
  prefetch = ahead;
}

template <int kVectors, int kRows = kPairedTileRows[kVectors - 1]>
HWY_INLINE void multiply_paired_rows(int height, const PairedProduct& p, const float* bias,
                                     int64_t row, int64_t end, Prefetch& prefetch) {
  if (height == kRows) return multiply_paired_tiles<kRows, kVectors>(p, bias, row, end, prefetch);
  if constexpr (kRows > 1) {
    multiply_paired_rows<kVectors, kRows - 1>(height, p, bias, row, end, prefetch);
  }
}

template <int kVectors>
void multiply_paired(const PairedProduct& p) {
  if constexpr (kVectors > 1) {
    if (p.out.columns <= (kVectors - 1) * kLanes) return multiply_paired<kVectors - 1>(p);
  }
  float bias[kVectors * kLanes];
  pad_bias<kVectors>(p.finish.bias, p.out.columns, bias);
  const TileHeights tiles(p.out.rows, kPairedTileRows[kVectors - 1]);
  // Three rows of the panel take two prefetches, so that a few tiles skip no cache line.
  Prefetch prefetch(p.next, 3 * sizeof bias / 2, tiles.count);
  if (tiles.split > 0) {
    multiply_paired_rows<kVectors>(tiles.height + 1, p, bias, 0, tiles.split, prefetch);
  }
  multiply_paired_rows<kVectors>(tiles.height, p, bias, tiles.split, p.out.rows, prefetch);
}

// Copies the thirds of `x`, times `factors`, each padded with zeros to whole vectors. Leaves their
// sum of squares in place of the scale.
HWY_INLINE void split_row(const float* x, const float* factors, int64_t third, int64_t rest,
                          BalancedRow& row) {
  Vec pairs = zero(), squares[3] = {zero(), zero(), zero()};
  const auto take = [&](int part, int64_t k, auto lanes) PIPPIN_LAMBDA {
    const Vec value = load(x + part * third + k, lanes) * load(factors + part * third + k, lanes);
    squares[part] = hn::MulAdd(value, value, squares[part]);
    store(value, row.thirds[part] + k);
    return value;
  };
  for_vectors(third, [&](int64_t k, auto lanes) PIPPIN_LAMBDA {
    pairs = hn::MulAdd(take(0, k, lanes), take(1, k, lanes), pairs);
  });
  for_vectors(rest, [&](int64_t k, auto lanes) PIPPIN_LAMBDA { take(2, k, lanes); });
  row.scale = lane_sum(squares[0] + squares[1] + squares[2]);
  row.pair_sum = lane_sum(pairs);
}

// Calls body(address) for each vector that `split_row` wrote.
template <class Body>
HWY_INLINE void for_thirds(BalancedRow& row, int64_t third, int64_t rest, const Body& body) {
  int64_t k = 0;
  for (; k < third; k += kLanes) {
    PIPPIN_UNROLL for (float* values : row.thirds) body(values + k);
  }
  if (k < rest) body(row.thirds[2] + k);
}

// Divides the row by the power of two nearest its root mean square. Returns whether it may be
// paired.
HWY_INLINE bool scale_row(BalancedRow& row, int64_t third, int64_t rest, float inverse_depth) {
  const float mean_square = row.scale * inverse_depth;
  if (HWY_UNLIKELY(!(mean_square > 0x1p-80f && mean_square < 0x1p80f))) {
    Vec sum = zero();
    for_thirds(row, third, rest, [&](float* at) PIPPIN_LAMBDA { sum = sum + hn::Abs(load(at)); });
    const bool is_zero = lane_sum(sum) == 0;
    row.scale = is_zero ? 0 : 1;
    return is_zero;
  }
  const uint32_t exponent = ((std::bit_cast<uint32_t>(mean_square) >> 23) + 128) / 2;
  const auto inverse = std::bit_cast<float>((254 - exponent) << 23);
  row.scale = std::bit_cast<float>(exponent << 23);
  row.pair_sum *= inverse * inverse;
  for_thirds(row, third, rest,
             [&](float* at) PIPPIN_LAMBDA { store(load(at) * splat(inverse), at); });
  return true;
}

// `to` has room for a vector more than the segments.
HWY_INLINE void gather_row(const float* row, std::span<const Segment> segments, float* to) {
  for (const Segment& segment : segments) {
    for_vectors(segment.length, [&](int64_t k, auto lanes) PIPPIN_LAMBDA {
      store(load(row + segment.offset + k, lanes), to + k);
    });
    to += segment.length;
  }
}

bool balance_rows(const float* const* rows, int64_t count, std::span<const Segment> segments,
                  const float* factors, BalancedRow* out) {
  constexpr int64_t kBand = 8;  // Rows take each stage together, so none waits for its own results.
  int64_t depth = 0;
  for (const Segment& segment : segments) depth += segment.length;
  const int64_t third = depth / 3, rest = depth - 2 * third;
  const float inverse_depth = 1 / static_cast<float>(depth);
  const bool gathers = segments.size() > 1;
  alignas(64) float gathered[kBand][BalancedRow::kMaxDepth + kLanes];
  bool can_pair = true;
  for (int64_t first = 0; first < count; first += kBand) {
    const int64_t end = std::min(count, first + kBand);
    for (int64_t r = first; gathers && r < end; ++r)
      gather_row(rows[r], segments, gathered[r - first]);
    for (int64_t r = first; r < end; ++r) {
      const float* x = gathers ? gathered[r - first] : rows[r] + segments[0].offset;
      if (!gathers && r + kBand < count) {
        const float* later = rows[r + kBand] + segments[0].offset;
        for (int64_t k = 0; k < depth; k += kLanes) __builtin_prefetch(later + k);
      }
      split_row(x, factors, third, rest, out[r]);
    }
    for (int64_t r = first; r < end; ++r) can_pair &= scale_row(out[r], third, rest, inverse_depth);
  }
  return can_pair;
}

// Of term(row) over `count` rows, in several sums that hide the latency.
template <class Term>
HWY_INLINE Vec sum_down(int64_t count, const Term& term) {
  Vec sums[4] = {zero(), zero(), zero(), zero()};
  int64_t row = 0;
  for (; row + 4 <= count; row += 4) {
    PIPPIN_UNROLL for (int i = 0; i < 4; ++i) sums[i] = sums[i] + term(row + i);
  }
  for (; row < count; ++row) sums[0] = sums[0] + term(row);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// A column of zeros gets a scale of 0, and one that is not finite a scale of 1.
void balance_columns(Block panel, float* scales) {
  for (int64_t c = 0; c < panel.columns; c += kLanes) {
    float* column = panel.data + c;
    const Vec sum = sum_down(panel.rows, [&](int64_t row) PIPPIN_LAMBDA {
      return hn::Abs(load(column + row * panel.stride));
    });
    // Clearing the mantissa rounds down, and a normal distribution's deviation is 1.25 times this.
    const Vec size = sum * splat(1.25f * 1.414f / static_cast<float>(panel.rows));
    const Vec power = clamp(hn::And(size, splat(kInfinity)), 0x1p-120f, 0x1p120f);
    const Vec scale = hn::IfThenElse(sum < splat(kInfinity), power, splat(1));
    const Vec inverse = splat(1) / scale;
    for (int64_t row = 0; row < panel.rows; ++row) {
      store(load(column + row * panel.stride) * inverse, column + row * panel.stride);
    }
    store(hn::IfThenZeroElse(sum == zero(), load(scales + c) * scale), scales + c);
  }
}

void arrange_pairs(Block panel, float* sums) {
  const int64_t third = panel.rows / 3;
  for (int64_t c = 0; c < panel.columns; c += kLanes) {
    const auto at = [&](int64_t row) PIPPIN_LAMBDA { return panel.data + row * panel.stride + c; };
    Vec column[BalancedRow::kMaxDepth];
    for (int64_t row = 0; row < 3 * third; ++row) column[row] = load(at(row));
    const Vec sum = sum_down(third, [&](int64_t k) PIPPIN_LAMBDA {
      PIPPIN_UNROLL for (int part = 0; part < 3; ++part) {
        store(column[part * third + k], at(3 * k + part));
      }
      return column[k] * column[third + k];
    });
    store(sum, sums + c);
  }
}

void sum_row_magnitudes(Block panel, float* sums) {
  for (int64_t row = 0; row < panel.rows; ++row) {
    Vec sum = zero();
    for (int64_t c = 0; c < panel.columns; c += kLanes) {
      sum = sum + hn::Abs(load(panel.data + row * panel.stride + c));
    }
    sums[row] = lane_sum(sum);
  }
}

int64_t most_small_elements(Block panel) {
  Vec most = zero();
  for (int64_t c = 0; c < panel.columns; c += kLanes) {
    const Vec count = sum_down(panel.rows, [&](int64_t row) PIPPIN_LAMBDA {
      const Vec size = hn::Abs(load(panel.data + row * panel.stride + c));
      return hn::IfThenElseZero(size < splat(1.0f / 32), splat(1));
    });
    most = hn::Max(most, hn::IfThenZeroElse(count == splat(static_cast<float>(panel.rows)), count));
  }
  return static_cast<int64_t>(first_lane(hn::MaxOfLanes(Tag(), most)));
}

}  // namespace

void add_paired_kernels(Kernels& kernels) {
  kernels.paired = {.panel_vectors = kPairedVectors,
                    .max_panel_vectors = kPairedTileRows.size(),
                    .tile_rows = kPairedTileRows[kPairedVectors - 1],
                    .multiply = multiply_paired<kPairedTileRows.size()>,
                    .balance_rows = balance_rows,
                    .balance_columns = balance_columns,
                    .arrange_pairs = arrange_pairs,
                    .sum_row_magnitudes = sum_row_magnitudes,
                    .most_small_elements = most_small_elements};
}
#else
// With 16 registers a tile is too small to gain, and Arm's adders are its multipliers.
void add_paired_kernels(Kernels&) {}
#endif
}  // namespace pippin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
