// Activations and arithmetic, element by element.
#include <cmath>

#include "runtime/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/kernels/elementwise.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pippin::cpu::HWY_NAMESPACE {
namespace {

using Bits = hn::RebindToUnsigned<Tag>;

HWY_INLINE Vec exp(Vec x) { return bounded_exp(at_most(x, splat(89))); }

// Right up to the overflow at 88.72, which `exp` stops short of.
HWY_INLINE Vec full_range_exp(Vec x) {
  const auto large = x > splat(80);
  return hn::IfThenElse(large, splat(2.71828183f), splat(1)) *
         exp(x - hn::IfThenElseZero(large, splat(1)));
}

// x = 2^n m with m in [1/√2, √2), and ln m = 2 atanh((m - 1) / (m + 1)).
HWY_INLINE Vec log(Vec x) {
  const hn::RebindToSigned<Tag> ints;
  const auto bits = hn::BitCast(ints, x);
  const auto n = hn::ShiftRight<23>(bits - hn::BitCast(ints, splat(0.707106781f)));
  const Vec m = hn::BitCast(Tag(), bits - hn::ShiftLeft<23>(n));
  const Vec s = (m - splat(1)) / (m + splat(1));
  const Vec series = s * polynomial(s * s, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  const Vec finite = hn::MulAdd(hn::ConvertTo(Tag(), n), splat(0.693147181f), series);
  const Vec special = hn::IfThenElse(x == zero(), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > zero(), x < splat(kInfinity)), finite, special);
}

// 1 / erfc(scale * x) for x >= 0, from formula 7.1.28 of Abramowitz and Stegun.
HWY_INLINE Vec reciprocal_erfc(Vec x, float scale) {
  const float s2 = scale * scale, s4 = s2 * s2;
  Vec p = polynomial(x, 1.0f, 0.0705230784f * scale, 0.0422820123f * s2, 0.0092705272f * s2 * scale,
                     0.0001520143f * s4, 0.0002765672f * s4 * scale, 0.0000430638f * s4 * s2);
  PIPPIN_UNROLL for (int i = 0; i < 4; ++i) p = p * p;
  return p;
}

// Near zero the closed forms of erf and tanh cancel, so their series take over.
HWY_INLINE Vec erf(Vec x) {
  const Vec series = x * polynomial(x * x, 1.128379167f, -0.376126389f, 0.112837917f, -0.026866171f,
                                    0.005223978f, -0.000854833f);
  const Vec tail = splat(1) - splat(1) / reciprocal_erfc(hn::Abs(x), 1);
  return hn::IfThenElse(hn::Abs(x) < splat(0.5f), series, hn::CopySign(tail, x));
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec series = x * polynomial(x * x, 1.0f, -1.0f / 3, 2.0f / 15, -17.0f / 315, 62.0f / 2835);
  const Vec tail = splat(1) - splat(2) / (exp(x + x) + splat(1));
  return hn::IfThenElse(hn::Abs(x) < splat(0.25f), series, tail);
}

HWY_NOINLINE void sines_one_by_one(float* x, bool cosines) {
  for (int i = 0; i < kLanes; ++i) x[i] = cosines ? std::cos(x[i]) : std::sin(x[i]);
}

// x = n π/2 + r. π/2 comes in four parts, so short that their products with n are exact.
template <bool kCosine>
HWY_INLINE Vec sine(Vec x) {
  if (HWY_UNLIKELY(!hn::AllTrue(Tag(), hn::Abs(x) < splat(8192)))) {
    float lanes[kLanes];
    store(x, lanes);
    sines_one_by_one(lanes, kCosine);
    return load(lanes);
  }
  const Vec magic = splat(0x1.8p23f), shifted = hn::MulAdd(x, splat(0.636619772f), magic);
  Vec r = x;
  PIPPIN_UNROLL for (const float part : {0x1.92p0f, 0x1.fb4p-12f, 0x1.444p-24f, 2.56334407e-12f}) {
    r = hn::NegMulAdd(shifted - magic, splat(part), r);
  }
  const Vec odd = r * polynomial(r * r, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880);
  const Vec even =
      polynomial(r * r, 1.0f, -1.0f / 2, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  const auto quarter = hn::BitCast(Bits(), shifted) + hn::Set(Bits(), kCosine ? 1 : 0);
  const auto takes_even = hn::RebindMask(Tag(), hn::TestBit(quarter, hn::Set(Bits(), 1)));
  const Vec sign = hn::And(hn::BitCast(Tag(), hn::ShiftLeft<30>(quarter)), splat(-0.0f));
  return hn::Xor(hn::IfThenElse(takes_even, even, odd), sign);
}

HWY_INLINE Vec expm1(Vec x) {
  const Vec series = x * polynomial(x, 1.0f, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720);
  return hn::IfThenElse(hn::Abs(x) < splat(0.25f), series, full_range_exp(x) - splat(1));
}

// max(x, 0) + ln(1 + e), where e = exp(-|x|) and ln(1 + e) = 2 atanh(e / (2 + e)).
HWY_INLINE Vec softplus(Vec x) {
  const Vec e = bounded_exp(hn::Neg(hn::Abs(x))), s = e / (e + splat(2));
  const Vec series =
      polynomial(s * s, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9, 2.0f / 11, 2.0f / 13);
  return hn::MulAdd(s, series, at_least(x, zero()));
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec magnitude = at_most(hn::Abs(x), splat(64));
  return hn::MulAdd(splat(-0.5f), magnitude / reciprocal_erfc(magnitude, 0.707106781f),
                    at_least(x, zero()));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
HWY_INLINE Vec gelu_tanh(Vec x) {
  constexpr float kScale = -2 * 0.797884561f * kLog2OfE;
  return x / (splat(1) + power_of_two(x * polynomial(x * x, kScale, kScale * 0.044715f)));
}

HWY_INLINE Vec round_to_bf16(Vec x) {
  const auto bits = hn::BitCast(Bits(), x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Bits(), 1));
  const auto rounded = hn::ShiftLeft<16>(hn::ShiftRight<16>(bits + odd + hn::Set(Bits(), 0x7FFF)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::BitCast(Tag(), rounded));
}

HWY_INLINE Vec square(Vec x) { return x * x; }

HWY_INLINE Vec saturate(Vec x, float low, float high) {
  return hn::IfThenZeroElse(hn::IsNaN(x), clamp(x, low, high));
}

template <UnaryKind kKind>
HWY_INLINE Vec apply(Vec x, [[maybe_unused]] float alpha, [[maybe_unused]] float beta) {
  using enum UnaryKind;
  switch (kKind) {
    case kAbs: return hn::Abs(x);
    case kNeg: return hn::Neg(x);
    case kFloor: return hn::Floor(x);
    case kCeil: return hn::Ceil(x);
    case kRound: return hn::Round(x);
    case kSqrt: return hn::Sqrt(x);
    case kRsqrt: return splat(1) / hn::Sqrt(x);
    case kReciprocal: return splat(1) / x;
    case kExp: return full_range_exp(x);
    case kLog: return log(x);
    case kErf: return erf(x);
    case kSin: return sine<false>(x);
    case kCos: return sine<true>(x);
    case kTanh: return tanh(x);
    case kSigmoid: return splat(1) / (splat(1) + exp(hn::Neg(x)));
    case kSilu: return x / (splat(1) + power_of_two(x * splat(-kLog2OfE)));
    case kSoftplus: return softplus(x);
    case kGelu: return gelu(x);
    case kGeluTanh: return gelu_tanh(x);
    case kHardSwish: return x * clamp(polynomial(x, 0.5f, 1.0f / 6), 0, 1);
    case kHardSigmoid: return clamp(polynomial(x, beta, alpha), 0, 1);
    case kLeakyRelu: return hn::IfThenElse(x < zero(), x * splat(alpha), x);
    case kElu: return hn::IfThenElse(x < zero(), expm1(x) * splat(alpha), x);
    default: return clamp(x, alpha, beta);
  }
}

template <Vec (&function)(Vec)>
HWY_INLINE Vec without_parameters(Vec x, float, float) {
  return function(x);
}

template <BinaryKind kKind>
HWY_INLINE Vec apply(Vec a, Vec b) {
  using enum BinaryKind;
  switch (kKind) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kMin: return Minimum::apply(a, b);
    case kMax: return Maximum::apply(a, b);
    default: return hn::IfThenElse(a < zero(), a * b, a);
  }
}

// Whether the rows of an operand follow one another, so that they can be taken as one.
bool is_flat(const Rows& x, const Block& out) { return x.stride == (x.repeats ? 0 : out.columns); }

Block flattened(const Block& out) { return {out.data, 0, 1, out.rows * out.columns}; }

template <Vec (&function)(Vec, float, float)>
void unary_rows(Rows x, Block out, float alpha, float beta) {
  if (is_flat(x, out) && out.stride == out.columns) out = flattened(out);
  for (int64_t row = 0; row < out.rows; ++row) {
    const RowReader read(x, row);
    float* to = out.data + row * out.stride;
    // Independent vectors, side by side, hide the latency of the longer formulas.
    constexpr int kVectors = kLanes > 1 ? 2 : 1;
    int64_t done = 0;
    for (; done + kVectors * kLanes <= out.columns; done += kVectors * kLanes) {
      Vec v[kVectors];
      PIPPIN_UNROLL for (int i = 0; i < kVectors; ++i) {
        v[i] = function(read(done + i * kLanes, Whole()), alpha, beta);
      }
      PIPPIN_UNROLL for (int i = 0; i < kVectors; ++i) store(v[i], to + done + i * kLanes);
    }
    for_vectors(out.columns - done, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
      store(function(read(done + i, lanes), alpha, beta), to + done + i, lanes);
    });
  }
}

template <BinaryKind kKind>
void binary_rows(Rows a, Rows b, Block out) {
  if (is_flat(a, out) && is_flat(b, out) && out.stride == out.columns) out = flattened(out);
  for (int64_t row = 0; row < out.rows; ++row) {
    const RowReader read_a(a, row), read_b(b, row);
    float* to = out.data + row * out.stride;
    for_vectors(out.columns, [&](int64_t i, auto lanes) PIPPIN_LAMBDA {
      store(apply<kKind>(read_a(i, lanes), read_b(i, lanes)), to + i, lanes);
    });
  }
}

template <UnaryKind... kKinds>
UnaryKernel find_unary(UnaryKind kind) {
  UnaryKernel found = nullptr;
  ((found = kind == kKinds ? unary_rows<apply<kKinds>> : found), ...);
  return found;
}

template <BinaryKind... kKinds>
BinaryKernel find_binary(BinaryKind kind) {
  BinaryKernel found = nullptr;
  ((found = kind == kKinds ? binary_rows<kKinds> : found), ...);
  return found;
}

}  // namespace

void add_elementwise_kernels(Kernels& kernels) {
  using enum UnaryKind;
  using enum BinaryKind;
  kernels.unary = find_unary<kAbs, kNeg, kFloor, kCeil, kRound, kSqrt, kRsqrt, kReciprocal, kExp,
                             kLog, kErf, kSin, kCos, kTanh, kSigmoid, kSilu, kSoftplus, kGelu,
                             kGeluTanh, kHardSwish, kHardSigmoid, kLeakyRelu, kElu, kClamp>;
  kernels.binary = find_binary<kAdd, kSub, kMul, kDiv, kMin, kMax, kPRelu>;
  kernels.square = unary_rows<without_parameters<square>>;
  kernels.saturate = unary_rows<saturate>;
  kernels.round_to_f16 = unary_rows<without_parameters<round_to_f16>>;
  kernels.round_to_bf16 = unary_rows<without_parameters<round_to_bf16>>;
}

}  // namespace pippin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
