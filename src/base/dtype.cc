#include "base/dtype.h"

#include <limits>

namespace pippin {

EnumNames enum_names(DType) {
  static constexpr std::string_view kNames[] = {"f32", "f16", "bf16", "f64", "bool", "i8", "u8",
                                                "i16", "u16", "i32",  "u32", "i64",  "u64"};
  return kNames;
}

int size_of(DType dtype) {
  return visit_dtype(dtype, [](auto element) { return static_cast<int>(sizeof(element)); });
}

double lowest_value(DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<double>(std::numeric_limits<T>::lowest());
    } else {
      return -highest_value(dtype);
    }
  });
}

double highest_value(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) -> double {
    if constexpr (std::is_same_v<T, Half>) {
      return Half::kMax;
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return 0x1.FEp127;
    } else {
      return static_cast<double>(std::numeric_limits<T>::max());
    }
  });
}

}  // namespace pippin
