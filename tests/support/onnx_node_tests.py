"""The onnx package's own test cases, one small model for each use of each operator."""

import shutil
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from support.cli import CACHE

Arrays = dict[str, NDArray[Any]]

FOLDER = CACHE / f"onnx-{onnx.__version__}-node-tests"
TYPES = "FLOAT FLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
CORE_TYPES = {getattr(TensorProto, name) for name in TYPES.split()}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto

    @property
    def op(self) -> str | None:
        """The operator under test; None if the model spells it out in others."""
        nodes = self.model.graph.node
        return nodes[0].op_type if len(nodes) == 1 and "_expanded" not in self.name else None

    def uses_only(self, types: set[int]) -> bool:
        values = [*self.model.graph.input, *self.model.graph.output]
        return all(value.type.tensor_type.elem_type in types for value in values) and not any(
            node.domain for node in self.model.graph.node
        )

    def arrays(self, kind: str) -> Arrays:
        folder = FOLDER / self.name
        return {
            value.name: numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb"))
            for i, value in enumerate(getattr(self.model.graph, kind))
        }

    def as_exported(self) -> tuple[onnx.ModelProto, Arrays]:
        """The model and inputs as an exporter would write them: weights and sizes are constants."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        inputs = self.arrays("input")
        for name in list(inputs)[1:]:
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
        return model, inputs


def write_cases() -> None:
    """The package holds only the code that makes its cases, which takes a while to run."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    CACHE.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=CACHE))
    for case in cases:
        assert case.model and case.data_sets
        folder = draft / case.name
        folder.mkdir()
        onnx.save(case.model, folder / "model.onnx")
        for kind, values in zip(["input", "output"], case.data_sets[0], strict=True):
            for i, value in enumerate(values):
                if isinstance(value, np.ndarray | np.generic):
                    value = numpy_helper.from_array(np.asarray(value))
                if isinstance(value, TensorProto):
                    onnx.save_tensor(value, folder / f"{kind}_{i}.pb")
    try:
        draft.rename(FOLDER)
    except OSError:  # Another test process got there first.
        shutil.rmtree(draft)


def all_cases() -> list[Case]:
    if not FOLDER.exists():
        write_cases()
    return [Case(path.parent.name, onnx.load(path)) for path in sorted(FOLDER.glob("*/model.onnx"))]


def tolerance_for(arrays: Arrays) -> float:
    """Some expected values were typed in to a few digits, or computed in half precision."""
    return 2e-3 if any(array.dtype == np.float16 for array in arrays.values()) else 1e-4
