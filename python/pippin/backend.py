"""Pippin as an `onnx.backend`, for ONNX's own test runner and tools. Needs the onnx package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import helper
from onnx.backend import base

import pippin


class PreparedModel(base.BackendRep):
    def __init__(self, model: pippin.Model) -> None:
        self._model = model
        self._results = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **_ignored: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = dict(zip((info.name for info in self._model.inputs), values, strict=True))
        return self._results(*self._model.predict(inputs).values())


def supports_device(device: str) -> bool:
    return device == "CPU"


def prepare(model: Any, device: str = "CPU", **_ignored: Any) -> PreparedModel:
    if not supports_device(device):
        raise pippin.Error(f"device {device!r} is not supported\n  help: use 'CPU'")
    return PreparedModel(pippin.load(model.SerializeToString()))


def run_model(model: Any, inputs: Any, device: str = "CPU", **_ignored: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(node: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(filter(None, node.input), inputs, strict=True)
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = helper.make_model(helper.make_graph([node], "node", declared, outputs))
    model.opset_import[0].version = options.get("opset_version", model.opset_import[0].version)
    return run_model(model, inputs, device)
