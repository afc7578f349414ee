"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pippin import _core
from pippin._arrays import TensorInfo
from pippin._model import Model
from pippin._ort_values import tensor_type

Size = int | str | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Size]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    graph_description: str
    description: str
    domain: str
    version: int


def model_metadata(entries: Mapping[str, str]) -> ModelMetadata:
    return ModelMetadata(
        {key: value for key, value in entries.items() if not key.startswith("onnx.")},
        producer_name=entries.get("onnx.producer_name", ""),
        graph_name=entries.get("onnx.graph_name", ""),
        graph_description=entries.get("onnx.graph_doc_string", ""),
        description=entries.get("onnx.doc_string", ""),
        domain=entries.get("onnx.domain", ""),
        version=int(entries.get("onnx.model_version", "0")),
    )


def describe(
    model: Model, file: str | bytes, fixed: Mapping[str, int]
) -> tuple[list[NodeArg], list[NodeArg]]:
    """The inputs and outputs. An open size is the file's own name for it, or None without one.

    Libraries evaluate and compare those names, so Pippin's own would mislead them.
    """
    declared_inputs: dict[str, list[Size]] = {info.name: [*info.shape] for info in model.inputs}
    declared_outputs: dict[str, list[Size]] = {}
    if model._file.format == "onnx":
        contents = np.memmap(file, mode="r") if isinstance(file, str) else np.frombuffer(file, "B")
        declared_inputs, declared_outputs = map(dict, _core.declared_shapes(contents))

    def sizes(info: TensorInfo, declared: Mapping[str, list[Size]]) -> list[tuple[Size, Size]]:
        stated = declared.get(info.name, [])
        if len(stated) != len(info.shape):
            stated = [None] * len(info.shape)
        return list(zip(info.shape, stated))

    names = {ours: theirs for info in model.inputs for ours, theirs in sizes(info, declared_inputs)}

    def size(ours: Size, theirs: Size) -> Size:
        if isinstance(ours, int):
            return ours
        for name in (names.get(ours), theirs):
            if isinstance(name, str) and name in fixed:
                return fixed[name]
        return names.get(ours) if theirs is None else theirs

    def node_arg(info: TensorInfo, declared: Mapping[str, list[Size]]) -> NodeArg:
        shape = [size(*pair) for pair in sizes(info, declared)]
        return NodeArg(info.name, tensor_type(info.dtype), shape)

    return (
        [node_arg(info, declared_inputs) for info in model.inputs],
        [node_arg(info, declared_outputs) for info in model.outputs],
    )
