"""ONNX Runtime's inference API on Pippin: `import pippin.onnxruntime as ort`.

For a library that imports onnxruntime itself, call `install()` first.
"""

import enum
import os
import sys
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from pippin import _core
from pippin._arrays import TensorInfo
from pippin._core import Error
from pippin._forks import Lock
from pippin._interface import NamedArrays
from pippin._model import Model
from pippin._reports import Path

__version__ = "1.24.0"  # The release whose API this follows; libraries test it.

_CPU = "CPUExecutionProvider"
_CORE_ML = "CoreMLExecutionProvider"
_COMPUTE_UNITS = ("CPUOnly", "CPUAndGPU", "ALL", "CPUAndNeuralEngine")  # In Core ML's order.
_CORE_ML_CHOICES = {
    "MLComputeUnits": _COMPUTE_UNITS,
    "ModelFormat": ("MLProgram", "NeuralNetwork"),
    "RequireStaticInputShapes": ("0", "1"),
}
_COMPILED_SIZES = 8  # How many input sizes keep their Core ML form.
_TYPE_NAMES = {"float32": "float", "float64": "double"}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` has an effect: Pippin always optimizes and plans its memory."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_profiling = False
        self.log_severity_level = 2
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    """Accepted and ignored."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    graph_description: str
    description: str
    domain: str
    version: int


def get_available_providers() -> list[str]:
    return [_CORE_ML, _CPU] if "coreml" in _core.available_backends() else [_CPU]


def get_all_providers() -> list[str]:
    return [_CORE_ML, _CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Pippin keeps no log."""


def disable_telemetry_events() -> None:
    """Pippin sends none."""


def install() -> None:
    """Makes every later `import onnxruntime` in this process give this module."""
    sys.modules["onnxruntime"] = sys.modules[__name__]


def _node_arg(info: TensorInfo) -> NodeArg:
    return NodeArg(
        info.name, f"tensor({_TYPE_NAMES.get(info.dtype, info.dtype)})", list(info.shape)
    )


def _core_ml_options(given: Mapping[str, Any]) -> dict[str, str]:
    options = {key: str(int(v) if isinstance(v, bool) else v) for key, v in given.items()}
    for key, choices in _CORE_ML_CHOICES.items():
        if options.get(key, choices[0]) not in choices:
            raise Error(f"{key} {options[key]!r} is not one of {', '.join(choices)}")
    return options


class InferenceSession:
    """With the Core ML provider, the model is compiled for each input size as it arrives.

    Where there is no Core ML that provider is left out, with a warning, unless its option
    `Simulate` is 1.
    """

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_ignored: Any,
    ) -> None:
        if isinstance(path_or_bytes, bytes):
            self._source = _core.load_bytes(path_or_bytes, "the model")
        else:
            self._source = _core.load_path(os.fspath(path_or_bytes))
        self._sess_options = sess_options or SessionOptions()
        self._threads = max(self._sess_options.intra_op_num_threads, 0)
        self._on_cpu = Model(self._source, _core.RunOptions("", self._threads, False))
        self._output_positions = {info.name: i for i, info in enumerate(self._on_cpu.outputs)}
        self._compile_lock = Lock()
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        wanted: dict[str, Mapping[str, Any]] = {}
        for i, provider in enumerate(providers or []):
            name, options = (provider, {}) if isinstance(provider, str) else provider
            wanted[name] = provider_options[i] if provider_options else options
        chosen: dict[str, dict[str, str]] = {}
        for name, options in wanted.items():
            checked = _core_ml_options(options) if name == _CORE_ML else {}
            if name in get_available_providers() or checked.get("Simulate") == "1":
                chosen[name] = checked
            else:
                warnings.warn(f"{name} is not available here, so it is left out", stacklevel=2)
        chosen.setdefault(_CPU, {})
        with self._compile_lock:
            self._providers = chosen
            self._compiled: OrderedDict[tuple[Any, ...], Model] = OrderedDict()

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._on_cpu.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._on_cpu.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []  # Every initializer is a constant.

    def get_modelmeta(self) -> ModelMetadata:
        entries = self._on_cpu.metadata
        return ModelMetadata(
            {key: value for key, value in entries.items() if not key.startswith("onnx.")},
            producer_name=entries.get("onnx.producer_name", ""),
            graph_name=entries.get("onnx.graph_name", ""),
            graph_description=entries.get("onnx.graph_doc_string", ""),
            description=entries.get("onnx.doc_string", ""),
            domain=entries.get("onnx.domain", ""),
            version=int(entries.get("onnx.model_version", "0")),
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        positions = self._output_positions
        for name in output_names or ():
            if name not in positions:
                raise Error(f"there is no output {name!r}\n  help: the model gives {[*positions]}")
        outputs = self._model_for(input_feed)._run(input_feed)
        return [outputs[positions[name]] for name in output_names] if output_names else outputs

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        name, provider = next(iter(self._providers.items()))
        if name == _CPU:
            return self._on_cpu
        dynamic = any(isinstance(size, str) for i in self._on_cpu.inputs for size in i.shape)
        if dynamic and provider.get("RequireStaticInputShapes") == "1":
            return self._on_cpu
        arrays = self._on_cpu._interface.arrays(feed)
        sizes = tuple(sorted((name, tuple(array.shape)) for name, array in arrays))
        if any(0 in shape for _, shape in sizes):
            return self._on_cpu  # Core ML takes no empty tensor.
        with self._compile_lock:
            if sizes not in self._compiled:
                self._compiled[sizes] = self._compile(provider, arrays)
                if len(self._compiled) > _COMPILED_SIZES:
                    self._compiled.popitem(last=False)
            self._compiled.move_to_end(sizes)
            return self._compiled[sizes]

    def _compile(self, provider: Mapping[str, str], arrays: NamedArrays) -> Model:
        options = _core.Options()
        # As in ONNX Runtime, an ML Program keeps the model's own precision.
        options.precision = "fp32" if provider.get("ModelFormat") == "MLProgram" else "fp16"
        program, _ = _core.compile(self._source, options, arrays)
        run_options = _core.RunOptions("", self._threads, provider.get("Simulate") == "1")
        run_options.compute_units = _COMPUTE_UNITS.index(provider.get("MLComputeUnits", "ALL"))
        run_options.cache_folder = provider.get("ModelCacheDirectory", "")
        return Model(program, run_options)
