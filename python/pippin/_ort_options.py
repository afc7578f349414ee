"""ONNX Runtime's options. Each is honoured, cannot change a result, or is refused."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pippin import _ort_errors as errors
from pippin._core import StopFlag

CPU = "CPUExecutionProvider"
CORE_ML = "CoreMLExecutionProvider"
COMPUTE_UNITS = ("CPUOnly", "CPUAndGPU", "ALL", "CPUAndNeuralEngine")  # In Core ML's order.
NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
THREADS = "session.intra_op_num_threads"

_SWITCH = ("0", "1")
_CORE_ML_CHOICES: dict[str, tuple[str, ...] | None] = {
    "MLComputeUnits": COMPUTE_UNITS,
    "ModelFormat": ("MLProgram", "NeuralNetwork"),
    "RequireStaticInputShapes": _SWITCH,
    "ModelCacheDirectory": None,
    "Simulate": _SWITCH,
    # These allow or hint, and promise no other result.
    "AllowLowPrecisionAccumulationOnGPU": _SWITCH,
    "EnableOnSubgraphs": _SWITCH,
    "ProfileComputePlan": _SWITCH,
    "SpecializationStrategy": ("Default", "FastPrediction"),
}

# ONNX Runtime itself ignores a session's entries outside these.
_NAMESPACES = ("session.", "optimization.", "mlas.", "ep.")
# How keys start that concern only threads, memory, logs, other hardware, or ONNX Runtime's own
# rewrites and kernels, without which it computes what the model says, as Pippin does.
_HARMLESS_KEYS = (
    "ep.cuda", "ep.dml", "ep.webgpu", "mlas.disable_", "mlas.kleidiai.", "mlas.nchwc_",
    "mlas.qnbit.force_fp32", "optimization.constant_folding_", "optimization.disable_",
    "optimization.minimal_build_", "session.allow_released_opsets_only", "session.disable_aot_",
    "session.disable_double_qdq_", "session.disable_prepacking", "session.disable_qdq_",
    "session.disable_quant_qdq", "session.dynamic_block_base", "session.enable_cpu_mem_arena",
    "session.enable_mem_pattern", "session.execution_mode", "session.external_data_loader.",
    "session.force_spinning_stop", "session.graph_optimization", "session.inter_op",
    "session.intra_op", "session.log_", "session.prepack.", "session.qdqisint8allowed",
    "session.strict_", "session.use_deterministic_compute", "session.use_device_allocator_",
    "session.use_env_allocators", "session.use_ort_model_bytes_", "session.use_per_session_threads",
    "session.x64quantprecision",
)  # fmt: skip
# Keys that are accepted with one value, which asks for what Pippin does anyway.
_HARMLESS_VALUES = {
    "ep.context_enable": "0",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "mlas.use_lut_gemm": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.load_model_format": "ONNX",
    "session.qdq_matmulnbits_accuracy_level": "1",
    "session.set_denormal_as_zero": "0",
}


def refuse(what: str, fix: str) -> NoReturn:
    raise errors.NotImplemented(f"Pippin cannot honour {what}\n  help: {fix}")


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)  # With slots, an option that is not listed cannot be set.
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""

    # Pippin always optimizes, plans its memory and gives repeatable results, and keeps no log.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)
    _providers: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        if size < 0:
            raise errors.InvalidArgument(f"dimension {name!r} cannot have the size {size}")
        self._sizes[name] = size

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        refuse(f"a size for the denotation {denotation!r}", "give it by the dimension's name")

    def add_initializer(self, name: str, value: Any) -> None:
        refuse(f"add_initializer for {name!r}", "store the weight in the model")

    def add_external_initializers(self, names: Any, values: Any) -> None:
        refuse("add_external_initializers", "store the weights in the model, or beside it")

    def add_external_initializers_from_files_in_memory(self, *files: Any) -> None:
        refuse("external initializers in memory", "save the files beside the model")

    def register_custom_ops_library(self, path: str) -> None:
        refuse(f"the custom operators in {path!r}", "export the model with standard operators")

    def _check(self) -> None:
        if self.optimized_model_filepath:
            refuse("optimized_model_filepath", "leave it empty; `pippin compile` saves a model")
        for key, value in self._entries.items():
            is_harmless = key.startswith(_HARMLESS_KEYS) or _HARMLESS_VALUES.get(key) == value
            if key.startswith(_NAMESPACES) and key != NO_CPU_FALLBACK and not is_harmless:
                refuse(f"the config entry {key}={value}", "leave it out")


@dataclass(slots=True, eq=False)
class RunOptions:
    _stop: StopFlag = field(default_factory=StopFlag)

    # None of these, and no config entry, changes what the CPU or Core ML gives.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    @property
    def terminate(self) -> bool:
        """While this is set, every run with these options fails, also one that has begun."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        refuse("a LoRA adapter", "pass its weights as inputs, or merge them into the model")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no config entry {key!r}")
    return entries[key]


def core_ml_options(given: Mapping[str, Any]) -> dict[str, str]:
    options = {key: str(int(v) if isinstance(v, bool) else v) for key, v in given.items()}
    for key, value in options.items():
        if key not in _CORE_ML_CHOICES:
            raise errors.InvalidArgument(
                f"{CORE_ML} has no option {key!r}\n  help: it has {', '.join(_CORE_ML_CHOICES)}"
            )
        choices = _CORE_ML_CHOICES[key]
        if choices and value not in choices:
            raise errors.InvalidArgument(f"{key} {value!r} is not one of {', '.join(choices)}")
    return options
