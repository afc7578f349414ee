// Element types. Their order is file format: only append.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/enum_names.h"
#include "base/error.h"
#include "base/float16.h"

namespace pippin {

// clang-format off
enum class DType : uint8_t {
  kF32, kF16, kBF16, kF64, kBool, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64
};
// clang-format on
EnumNames enum_names(DType);  // "f32", "bool", "u8"

int size_of(DType dtype);
constexpr bool is_float(DType dtype) { return dtype < DType::kBool; }
constexpr bool is_integer(DType dtype) { return dtype > DType::kBool; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::kU8 || dtype == DType::kU16 || dtype == DType::kU32 ||
         dtype == DType::kU64;
}

// The finite extremes of a type. Those of the 64-bit integers are rounded.
double lowest_value(DType dtype);
double highest_value(DType dtype);

// Calls `function(T{})` with the C++ type that stores `dtype`.
template <class Function>
constexpr decltype(auto) visit_dtype(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::kF32: return function(float{});
    case DType::kF16: return function(Half{});
    case DType::kBF16: return function(BFloat16{});
    case DType::kF64: return function(double{});
    case DType::kBool: return function(bool{});
    case DType::kI8: return function(int8_t{});
    case DType::kU8: return function(uint8_t{});
    case DType::kI16: return function(int16_t{});
    case DType::kU16: return function(uint16_t{});
    case DType::kI32: return function(int32_t{});
    case DType::kU32: return function(uint32_t{});
    case DType::kI64: return function(int64_t{});
    case DType::kU64: return function(uint64_t{});
  }
  PIPPIN_UNREACHABLE();
}

template <class T>
inline constexpr DType kDTypeOf = [] {
  auto dtype = DType{};
  while (!visit_dtype(dtype, []<class U>(U) { return std::is_same_v<T, U>; })) {
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  }
  return dtype;
}();

}  // namespace pippin
