// Ops that combine the elements along axes.
#pragma once

#include "ir/op.h"

namespace pippin {

enum class ReduceKind : uint8_t { kSum, kMean, kProd, kMin, kMax };
EnumNames enum_names(ReduceKind);  // "reduce_sum"

// Axes are ascending. Bools take min (all) and max (any). NaN wins both; an integer mean truncates.
// With no elements the result is the identity: for min and max, infinity or the type's extreme.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  ReduceKind kind = ReduceKind::kSum;
  Ints axes;
  bool keep_dims = false;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("axes", op.axes), visit("keep_dims", op.keep_dims);
  }
  TensorType infer(const TensorType& x) const;
};

enum class ArgKind : uint8_t { kMax, kMin };
EnumNames enum_names(ArgKind);  // "argmax"

// The index of the first extreme, as i64. NaN counts as the extreme.
struct ArgReduce {
  static constexpr std::string_view kName = "arg_reduce";
  ArgKind kind = ArgKind::kMax;
  int axis = 0;
  bool keep_dims = false;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("axis", op.axis), visit("keep_dims", op.keep_dims);
  }
  TensorType infer(const TensorType& x) const;
};

enum class CumulativeKind : uint8_t { kSum, kProd };
EnumNames enum_names(CumulativeKind);  // "cumsum"

struct Cumulative {
  static constexpr std::string_view kName = "cumulative";
  CumulativeKind kind = CumulativeKind::kSum;
  int axis = 0;
  bool exclusive = false;
  bool reverse = false;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("axis", op.axis);
    visit("exclusive", op.exclusive), visit("reverse", op.reverse);
  }
  TensorType infer(const TensorType& x) const;
};

// Results: the k best values, sorted, and their i64 indices. Ties keep their order; NaN is largest.
struct TopK {
  static constexpr std::string_view kName = "top_k";
  Dim k;
  int axis = 0;
  bool largest = true;
  static void fields(auto& op, auto&& visit) {
    visit("k", op.k), visit("axis", op.axis), visit("largest", op.largest);
  }
  Types infer(const TensorType& x) const;
};

}  // namespace pippin
