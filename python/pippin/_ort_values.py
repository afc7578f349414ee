"""ONNX Runtime's tensors and I/O binding, for memory on the CPU."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pippin import _ort_errors as errors
from pippin._ort_options import refuse

# By ONNX's number for each.
_ELEMENT_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def tensor_type(dtype: str) -> str:
    """ONNX's spelling of a NumPy type's name: "tensor(float)"."""
    return f"tensor({_ONNX_NAMES.get(dtype, dtype)})"


def _dtype(element_type: Any) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _ELEMENT_TYPES:
        refuse(f"a buffer of ONNX's element type {element_type}", "use a type that NumPy has")
    return np.dtype(_ELEMENT_TYPES[element_type])


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        refuse(f"memory on the device {device_type!r}", "keep inputs and outputs on 'cpu'")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address:
        raise errors.InvalidArgument("the buffer's address is null")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """A tensor that shares the memory of a NumPy array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype.name)

    def element_type(self) -> int:
        return next(code for code, name in _ELEMENT_TYPES.items() if name == self._array.dtype.name)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, data: Any) -> None:
        array = np.asarray(data)
        self._require_like(array, "the new value")
        self._array[...] = array

    def _require_like(self, array: NDArray[Any], name: str) -> None:
        if (array.dtype, array.shape) != (self._array.dtype, self._array.shape):
            raise errors.InvalidArgument(
                f"{name} is {array.dtype}{list(array.shape)}, but its buffer is "
                f"{self._array.dtype}{self.shape()}"
            )


class IOBinding:
    """Inputs are read where they lie, and each output is copied into its buffer, if it has one."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise errors.InvalidArgument(
                f"the buffer of {name!r} needs an element type and a shape"
            )
        else:
            self._buffers[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _receive(self, arrays: Sequence[NDArray[Any]]) -> None:
        pairs = list(zip(self._buffers.items(), arrays, strict=True))
        for (name, buffer), array in pairs:
            if buffer:
                buffer._require_like(array, f"output {name!r}")
        for (_, buffer), array in pairs:
            if buffer:
                buffer.update_inplace(array)
        self._results = [buffer or OrtValue(array) for (_, buffer), array in pairs]


class TypeHelper:
    """The part of onnxruntime.transformers.io_binding_helper that Optimum calls."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        for name in _ELEMENT_TYPES.values():
            if tensor_type(name) == ort_type:
                return np.dtype(name).type
        raise ValueError(f"NumPy has no type for {ort_type}")

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        if ort_type == "tensor(bfloat16)":
            return torch.bfloat16
        return getattr(torch, np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type)).name)
