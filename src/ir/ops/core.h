// Where values and sizes come from.
#pragma once

#include "ir/op.h"

namespace pippin {

struct Input {
  static constexpr std::string_view kName = "input";
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  static void fields(auto& op, auto&& visit) {
    visit("name", op.name), visit("dtype", op.dtype), visit("shape", op.shape);
  }
  TensorType infer() const;
};

struct Constant {
  static constexpr std::string_view kName = "constant";
  Tensor value;
  static void fields(auto& op, auto&& visit) { visit("value", op.value); }
  TensorType infer() const;
};

// A small integer tensor whose elements are sizes: what is left of shape arithmetic.
struct DimTensor {
  static constexpr std::string_view kName = "dim_tensor";
  Shape values;
  Ints shape;
  DType dtype = DType::kI64;
  static void fields(auto& op, auto&& visit) {
    visit("values", op.values), visit("shape", op.shape), visit("dtype", op.dtype);
  }
  TensorType infer() const;
};

// Gives each symbol the value of one element of an integer tensor, which must be within the
// symbol's bounds. This is how data decides a size. The result is the input.
struct BindDims {
  static constexpr std::string_view kName = "bind_dims";
  static constexpr bool kBindsDims = true;
  Shape symbols;
  static void fields(auto& op, auto&& visit) { visit("symbols", op.symbols); }
  TensorType infer(const TensorType& values) const;
};

// 0, 1, ..., count - 1.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Dim count;
  DType dtype = DType::kI64;
  static void fields(auto& op, auto&& visit) { visit("count", op.count), visit("dtype", op.dtype); }
  TensorType infer() const;
};

// Stops the run with `message` unless every element of a bool tensor is true. No results.
struct Assert {
  static constexpr std::string_view kName = "assert";
  std::string message;
  static void fields(auto& op, auto&& visit) { visit("message", op.message); }
  Types infer(const TensorType& condition) const;
};

}  // namespace pippin
