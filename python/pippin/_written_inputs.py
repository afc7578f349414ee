"""Inputs that a model writes to. Its last outputs are their new values, for the caller."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pippin._arrays import is_torch_tensor
from pippin._core import Error


def _memory(value: Any) -> NDArray[Any] | None:
    """An array over the caller's own elements."""
    if is_torch_tensor(value) and value.is_cpu:
        torch = sys.modules["torch"]
        # NumPy has no bfloat16.
        value = value.detach().view(torch.int16) if value.dtype is torch.bfloat16 else value
        value = value.detach().numpy()
    return value if isinstance(value, np.ndarray) else None


def require_writable(names: Sequence[str], inputs: Mapping[str, Any]) -> None:
    memories = {name: _memory(value) for name, value in inputs.items()}
    for name in names:
        memory = memories[name]
        if memory is None and is_torch_tensor(inputs[name]):
            continue  # On another device.
        if (
            memory is None
            or not memory.flags.writeable
            or any(step == 0 and size > 1 for step, size in zip(memory.strides, memory.shape))
        ):
            raise Error(
                f"the model writes to its input {name!r}, and this value cannot be written to\n"
                "  help: pass a tensor or an array with memory of its own, or call predict, which "
                "returns the new value"
            )
        for other, others_memory in memories.items():
            if (
                other != name
                and others_memory is not None
                and np.shares_memory(memory, others_memory)
            ):
                raise Error(
                    f"the model writes to its input {name!r}, which shares memory with {other!r}\n"
                    "  help: pass a copy for one of them"
                )


def write_back(names: Sequence[str], inputs: Mapping[str, Any], values: Sequence[Any]) -> None:
    for name, value in zip(names, values, strict=True):
        target = inputs[name]
        if is_torch_tensor(target):
            target.detach().copy_(value)
        else:
            target[...] = value
