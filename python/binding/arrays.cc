#include "base/require.h"
#include "binding.h"

namespace pippin::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::kBool   ? Code::Bool
                    : dtype == DType::kBF16 ? Code::Bfloat
                    : is_float(dtype)       ? Code::Float
                    : is_unsigned(dtype)    ? Code::UInt
                                            : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType element_type(const std::string& name, const Array& array) {
  for (size_t i = 0; i < enum_names(DType{}).size(); ++i) {
    if (dlpack_type(static_cast<DType>(i)) == array.dtype()) return static_cast<DType>(i);
  }
  fail("input {} must hold real numbers or bools", quote(name));
}

}  // namespace

NamedTensors borrow(const NamedArrays& arrays) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) {
    Ints shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    tensors.push_back({name, Tensor::view(element_type(name, array), shape, array.data())});
  }
  return tensors;
}

nb::object to_numpy(const Tensor& tensor) {
  auto* held = new Tensor(tensor.dtype() == DType::kBF16 ? tensor.cast(DType::kF32) : tensor);
  const nb::capsule owner(held, [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  const std::vector<size_t> shape(held->shape().begin(), held->shape().end());
  return nb::ndarray<nb::numpy>(held->mutable_bytes(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(held->dtype()))
      .cast();
}

nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace pippin::python
