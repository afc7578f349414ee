#include "ir/ops/core.h"

#include "ir/ops/checks.h"

namespace pippin {

TensorType Input::infer() const { return {dtype, shape}; }

TensorType Constant::infer() const {
  require(value.defined(), "a constant has no value");
  return type_of(value);
}

TensorType DimTensor::infer() const {
  require(is_integer(dtype), "sizes are integers, not {}", dtype);
  require(element_count(shape) == values.rank(), "{} do not fill shape {}", values, shape);
  return {dtype, shape};
}

TensorType BindDims::infer(const TensorType& values) const {
  require(is_integer(values.dtype), "sizes are integers, not {}", values);
  require(values.shape.element_count() == symbols.rank(), "{} cannot give values to {}", values,
          symbols);
  return values;
}

TensorType Iota::infer() const {
  require_number({dtype, {count}});
  return {dtype, {count}};
}

Types Assert::infer(const TensorType& condition) const {
  require_dtype(condition, DType::kBool, "the condition");
  return {};
}

}  // namespace pippin
