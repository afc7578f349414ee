#include "ir/ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/require.h"
#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"
#include "ir/ops/bitcast.h"
#include "ir/ops/quantize.h"

namespace pippin::eval {
namespace {

// Nothing accumulates here, so f32 and the half types need no more than float.
template <class Body>
void with_float_type(DType dtype, Body&& body) {
  return dtype == DType::kF64 ? body(double{}) : body(float{});
}

template <class Body>
void with_element_type(DType dtype, Body&& body) {
  if (is_float(dtype)) return with_float_type(dtype, body);
  return dtype == DType::kU64 ? body(uint64_t{}) : body(int64_t{});
}

template <class T>
T clamped(T x, T low, T high) {
  return smaller(larger(x, low), high);
}

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
T gelu_tanh(T x) {
  const auto root_two_over_pi = static_cast<T>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x / 2 * (1 + std::tanh(root_two_over_pi * (x + T(0.044715) * x * x * x)));
}

template <class T>
void map_floats(const Unary& op, const T* in, T* out, int64_t count) {
  const auto each = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) out[i] = function(in[i]);
  };
  const T alpha = op.alpha, beta = op.beta;
  using enum UnaryKind;
  switch (op.kind) {
    case kAbs: return each([](T x) { return std::abs(x); });
    case kNeg: return each([](T x) { return -x; });
    case kSign: return each([](T x) { return is_nan(x) ? x : T((x > 0) - (x < 0)); });
    case kRelu: return each([](T x) { return x < 0 ? 0 : x; });
    case kIsNan: return each([](T x) { return std::isnan(x); });
    case kIsInf: return each([](T x) { return std::isinf(x); });
    case kFloor: return each([](T x) { return std::floor(x); });
    case kCeil: return each([](T x) { return std::ceil(x); });
    case kRound: return each([](T x) { return std::nearbyint(x); });
    case kTrunc: return each([](T x) { return std::trunc(x); });
    case kSqrt: return each([](T x) { return std::sqrt(x); });
    case kRsqrt: return each([](T x) { return 1 / std::sqrt(x); });
    case kReciprocal: return each([](T x) { return 1 / x; });
    case kExp: return each([](T x) { return std::exp(x); });
    case kExpm1: return each([](T x) { return std::expm1(x); });
    case kLog: return each([](T x) { return std::log(x); });
    case kLog1p: return each([](T x) { return std::log1p(x); });
    case kErf: return each([](T x) { return std::erf(x); });
    case kSin: return each([](T x) { return std::sin(x); });
    case kCos: return each([](T x) { return std::cos(x); });
    case kTan: return each([](T x) { return std::tan(x); });
    case kAsin: return each([](T x) { return std::asin(x); });
    case kAcos: return each([](T x) { return std::acos(x); });
    case kAtan: return each([](T x) { return std::atan(x); });
    case kSinh: return each([](T x) { return std::sinh(x); });
    case kCosh: return each([](T x) { return std::cosh(x); });
    case kTanh: return each([](T x) { return std::tanh(x); });
    case kAsinh: return each([](T x) { return std::asinh(x); });
    case kAcosh: return each([](T x) { return std::acosh(x); });
    case kAtanh: return each([](T x) { return std::atanh(x); });
    case kSigmoid: return each([](T x) { return sigmoid(x); });
    case kSilu: return each([](T x) { return x * sigmoid(x); });
    case kGelu: return each([](T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>); });
    case kGeluTanh: return each([](T x) { return gelu_tanh(x); });
    case kHardSwish: return each([](T x) { return x * clamped<T>(x / 6 + T(0.5), 0, 1); });
    case kSoftplus:
      return each([](T x) { return larger<T>(x, 0) + std::log1p(std::exp(-std::abs(x))); });
    case kLeakyRelu: return each([=](T x) { return x < 0 ? alpha * x : x; });
    case kElu: return each([=](T x) { return x < 0 ? alpha * std::expm1(x) : x; });
    case kHardSigmoid: return each([=](T x) { return clamped<T>(alpha * x + beta, 0, 1); });
    case kClamp: return each([=](T x) { return clamped(x, alpha, beta); });
    case kNot: break;
  }
  PIPPIN_UNREACHABLE();
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
T map_integer(UnaryKind kind, T x, bool is_bool) {
  switch (kind) {
    case UnaryKind::kAbs: return is_negative(x) ? minus<T>(0, x) : x;
    case UnaryKind::kNeg: return minus<T>(0, x);
    case UnaryKind::kSign: return is_negative(x) ? T(-1) : T(x != 0);
    case UnaryKind::kRelu: return is_negative(x) ? 0 : x;
    case UnaryKind::kNot: return is_bool ? T(x == 0) : ~x;
    default: PIPPIN_UNREACHABLE();
  }
}

void unary(const Unary& op, const Tensor& x, Tensor& y) {
  const int64_t count = y.size();
  const bool is_bool = x.dtype() == DType::kBool;
  with_element_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> in(x);
    const Result<T> out(y);
    if constexpr (std::is_floating_point_v<T>) {
      map_floats<T>(op, in, out, count);
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = map_integer(op.kind, in[i], is_bool);
    }
  });
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) fail("integer division by zero");
    if (std::is_signed_v<T> && b == T(-1)) return minus<T>(0, a);  // The lowest value wraps.
  }
  return a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return minus(a, times(quotient(a, b), b));
  } else {
    return std::fmod(a, b);
  }
}

// Whether truncating a / b, which left `rest`, rounded it up.
template <class T>
bool rounded_up(T rest, T b) {
  return rest != 0 && is_negative(rest) != is_negative(b);
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if constexpr (!std::is_integral_v<T>) {
    if (rest == 0) return std::copysign(rest, b);
  }
  return rounded_up(rest, b) ? rest + b : rest;
}

template <class T>
T floored_quotient(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if constexpr (std::is_integral_v<T>) {
    return quotient(a, b) - rounded_up(rest, b);
  } else {
    // As in Python: a / b may round up to a whole number that the exact quotient is short of.
    return is_nan(rest) ? std::floor(a / b) : std::nearbyint((a - rest) / b) - rounded_up(rest, b);
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
    T result = 1;
    for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
      if (bits & 1) result = times(result, base);
      base = times(base, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

// A count that is negative or too large shifts every bit out.
template <class T>
T shift_left(T a, T count) {
  return static_cast<uint64_t>(count) < 64 ? static_cast<T>(static_cast<uint64_t>(a) << count) : 0;
}
template <class T>
T shift_right(T a, T count) {
  if (static_cast<uint64_t>(count) < 64) return a >> count;
  return is_negative(a) ? T(-1) : 0;
}

// Folding batch norm scales every weight of a model, and blocks of a fixed size vectorise.
template <class T>
void scale_row(const T* in, T factor, T* out, int64_t count) {
  constexpr int64_t kBlock = 8;
  int64_t done = 0;
  for (; done + kBlock <= count; done += kBlock) {
    T block[kBlock];
    for (int64_t i = 0; i < kBlock; ++i) block[i] = times(in[done + i], factor);
    std::copy_n(block, kBlock, out + done);
  }
  for (; done < count; ++done) out[done] = times(in[done], factor);
}

template <class T>
void combine_row(BinaryKind kind, const T* left, int64_t left_step, const T* right,
                 int64_t right_step, T* out, int64_t count) {
  const auto each = [&](auto function) {
    for (int64_t i = 0; i < count; ++i)
      out[i] = function(left[i * left_step], right[i * right_step]);
  };
  using enum BinaryKind;
  if (kind == kMul && left_step == 1 && right_step == 0) return scale_row(left, *right, out, count);
  switch (kind) {
    case kAdd: return each([](T a, T b) { return plus(a, b); });
    case kSub: return each([](T a, T b) { return minus(a, b); });
    case kMul: return each([](T a, T b) { return times(a, b); });
    case kDiv: return each([](T a, T b) { return quotient(a, b); });
    case kFloorDiv: return each([](T a, T b) { return floored_quotient(a, b); });
    case kRem: return each([](T a, T b) { return truncated_remainder(a, b); });
    case kMod: return each([](T a, T b) { return floored_remainder(a, b); });
    case kPow: return each([](T a, T b) { return power(a, b); });
    case kMin: return each([](T a, T b) { return smaller(a, b); });
    case kMax: return each([](T a, T b) { return larger(a, b); });
    case kPRelu: return each([](T a, T b) { return is_negative(a) ? times(a, b) : a; });
    case kEqual: return each([](T a, T b) { return a == b; });
    case kNotEqual: return each([](T a, T b) { return a != b; });
    case kLess: return each([](T a, T b) { return a < b; });
    case kLessEqual: return each([](T a, T b) { return a <= b; });
    case kGreater: return each([](T a, T b) { return a > b; });
    case kGreaterEqual: return each([](T a, T b) { return a >= b; });
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    switch (kind) {
      case kAnd: return each([](T a, T b) { return a & b; });
      case kOr: return each([](T a, T b) { return a | b; });
      case kXor: return each([](T a, T b) { return a ^ b; });
      case kShiftLeft: return each([](T a, T b) { return shift_left(a, b); });
      case kShiftRight: return each([](T a, T b) { return shift_right(a, b); });
      default: break;
    }
  } else if (kind == kAtan2) {
    return each([](T a, T b) { return std::atan2(a, b); });
  }
  PIPPIN_UNREACHABLE();
}

Rows broadcast_rows(const Tensor& result, const std::same_as<Tensor> auto&... operands) {
  return Rows(result.shape(), {broadcast_strides(operands.shape(), result.shape())...});
}

void binary(const Binary& op, const Tensor& a, const Tensor& b, Tensor& y) {
  with_element_type(a.dtype(), [&]<class T>(T) {
    const Elements<T> left(a), right(b);
    const Result<T> out(y);
    for (Rows row = broadcast_rows(y, a, b); row; row.next()) {
      combine_row<T>(op.kind, left + row.offset[0], row.step[0], right + row.offset[1], row.step[1],
                     out + row.position, row.length);
    }
  });
}

void select_elements(const Select&, const Tensor& condition, const Tensor& if_true,
                     const Tensor& if_false, Tensor& y) {
  const Elements<bool> holds(condition);
  with_element_type(y.dtype(), [&]<class T>(T) {
    const Elements<T> a(if_true), b(if_false);
    const Result<T> out(y);
    for (Rows row = broadcast_rows(y, condition, if_true, if_false); row; row.next()) {
      for (int64_t i = 0; i < row.length; ++i) {
        out[row.position + i] = holds[row.at(0, i)] ? a[row.at(1, i)] : b[row.at(2, i)];
      }
    }
  });
}

void cast(const Cast& op, const Tensor& x, Tensor& y) {
  x.read(0, y.size(), op.to, y.mutable_bytes());
}

void bitcast(const Bitcast&, const Tensor& x, Tensor& y) {
  x.read(0, y.size(), x.dtype(), y.mutable_bytes());
}

void quantize(const Quantize&, const Tensor& x, const Tensor& scale, const Tensor& zero,
              Tensor& y) {
  const Elements<double> zeros(zero);
  const Result<double> out(y);  // Narrowing a float saturates.
  with_float_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> in(x), scales(scale);
    for (Rows row = broadcast_rows(y, x, scale, zero); row; row.next()) {
      for (int64_t i = 0; i < row.length; ++i) {
        out[row.position + i] =
            std::nearbyint(in[row.at(0, i)] / scales[row.at(1, i)]) + zeros[row.at(2, i)];
      }
    }
  });
}

// A parameter of each block, repeated for each of the block's elements.
Tensor repeated_in_blocks(Tensor parameter, const Ints& block, const Ints& shape) {
  const int added = static_cast<int>(shape.size()) - parameter.rank();
  for (int axis = 0; axis < parameter.rank() && !block.empty(); ++axis) {
    if (parameter.shape()[axis] == 1 || block[added + axis] == 1) continue;
    Ints owners = axis_range(0, shape[added + axis]);
    for (int64_t& owner : owners) owner /= block[added + axis];
    parameter = taken_along(parameter, axis, owners);
  }
  return parameter;
}

void dequantize(const Dequantize& op, const Tensor& x, const Tensor& block_scales,
                const Tensor& block_zeros, Tensor& y) {
  const Tensor scale = repeated_in_blocks(block_scales, op.block, x.shape());
  const Tensor zero = repeated_in_blocks(block_zeros, op.block, x.shape());
  with_float_type(y.dtype(), [&]<class T>(T) {
    const Elements<T> in(x), scales(scale), zeros(zero);
    const Result<T> out(y);
    for (Rows row = broadcast_rows(y, x, scale, zero); row; row.next()) {
      for (int64_t i = 0; i < row.length; ++i) {
        out[row.position + i] = (in[row.at(0, i)] - zeros[row.at(2, i)]) * scales[row.at(1, i)];
      }
    }
  });
}

void depalettize(const Depalettize& op, const Tensor& indices, const Tensor& palettes, Tensor& y) {
  const Ints &shape = indices.shape(), strides = dense_strides(palettes.shape());
  const int64_t entries = palettes.shape().end()[-2], width = palettes.shape().back();
  const Tensor codes = indices.clone();  // A packed tensor would keep its unpacked copy.
  Ints offsets(y.size());
  for (int64_t position = 0; position < y.size(); ++position) {
    int64_t rest = position, source = 0, source_stride = 1;
    for (int axis = y.rank() - 1; axis >= 0; rest /= y.shape()[axis--]) {
      int64_t index = rest % y.shape()[axis];
      if (axis == op.vector_axis) offsets[position] += std::exchange(index, index / width) % width;
      offsets[position] += index / (shape[axis] / palettes.shape()[axis]) * strides[axis];
      source += index * std::exchange(source_stride, source_stride * shape[axis]);
    }
    const int entry = codes.data<uint8_t>()[source];
    if (entry >= entries) fail("index {} is outside a palette of {} entries", entry, entries);
    offsets[position] += entry * width;
  }
  copy_runs(palettes, offsets, 1, y);
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  table.add<unary>();
  table.add<binary>();
  table.add<select_elements>();
  table.add<cast>();
  table.add<bitcast>();
  table.add<quantize>();
  table.add<dequantize>();
  table.add<depalettize>();
}

}  // namespace pippin::eval
