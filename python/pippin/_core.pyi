from typing import Any

from numpy.typing import NDArray

from pippin._diagnostics import Error as Error
from pippin._diagnostics import Parts

_Arrays = list[tuple[str, Any]]
_Values = list[tuple[str, str, list[int | str]]]
_Shapes = list[tuple[str, list[int | str | None]]]
_Notes = list[Parts]
_TextAndJson = tuple[str, str]

version: str

class File:
    format: str
    is_source: bool
    notes: _Notes
    functions: list[str]
    metadata: dict[str, str]
    def describe(
        self, function: str
    ) -> tuple[_Values, _Values, tuple[Any, ...] | None, tuple[Any, ...] | None]: ...

class CompileSettings:
    backends: list[str]
    min_os: str
    precision: str
    fp32_layers: list[str]
    min_psnr: float
    shapes: list[str]
    cpu_ops: list[str]
    cpu_nodes: list[str]
    require_full: bool
    keep_small_partitions: bool
    threads: int
    weights: str
    image: list[str]
    labels: list[str]
    author: str
    description: str
    license: str
    model_version: str
    def set_labels_file(self, path: str) -> None: ...
    def set_picture(self, mean: list[float], std: list[float], bgr: bool) -> None: ...

class Compilation:
    def __init__(self, file: File, settings: CompileSettings, example: _Arrays | None) -> None: ...
    def build(self) -> _Notes: ...
    def program(self) -> File: ...
    def save(self, path: str, bundle: _Arrays | None) -> _Notes: ...
    def verify(
        self,
        against: File | None,
        function: str,
        inputs: _Arrays | None,
        min_psnr: float,
        form: str,
        recompiles: bool,
    ) -> _TextAndJson: ...
    def inspect(self, function: str, html: str, inputs: _Arrays | None) -> _TextAndJson: ...
    def check(self) -> _TextAndJson: ...

class RunSettings:
    function: str
    def __init__(self, function: str, threads: int, simulate: bool) -> None: ...
    def set_core_ml(self, compute_units: int, cache_folder: str) -> None: ...

class StopFlag:
    is_set: bool

class Session:
    def __init__(self, file: File, settings: RunSettings) -> None: ...
    def run(self, inputs: _Arrays, stop: StopFlag | None) -> list[NDArray[Any]]: ...
    def reset_state(self) -> None: ...
    def placements(self) -> list[tuple[str, str, str, str]]: ...

def supports_op(target: str) -> bool: ...
def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def after_fork_in_child() -> None: ...
def available_backends() -> list[str]: ...
def load_path(path: str) -> File: ...
def declared_shapes(file: NDArray[Any]) -> tuple[_Shapes, _Shapes]: ...
def load_bytes(contents: bytes, name: str) -> File: ...
def check_path(path: str, settings: CompileSettings) -> _TextAndJson: ...
def explain(log: str, model: str) -> _TextAndJson: ...
