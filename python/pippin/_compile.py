"""The two ways to get a Model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pippin import _core
from pippin._model import Model, split_inputs
from pippin._reports import Path

Size = int | tuple[int, int]
Shape = str | Sequence[Size]


def load(
    model: Path | bytes, *, function: str = "", threads: int = 0, simulate: bool = False
) -> Model:
    """Opens a model of any format. A source model runs on the CPU, and a package is simulated.

    With `simulate`, the Core ML partitions of a .pippin program run in the simulator.
    """
    return Model(_open(model), _core.RunOptions(function, threads, simulate))


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    shapes: Mapping[str, Shape | list[Shape]] | None = None,
    precision: Literal["auto", "fp16", "fp32", "mixed"] = "auto",
    min_psnr: float = 35,
    min_os: str | None = None,
    backends: Iterable[str] = ("coreml", "cpu"),
    cpu_ops: Iterable[str] = (),
    cpu_nodes: Iterable[str] = (),
    require_full: bool = False,
    threads: int = 0,
    simulate: bool = False,
) -> Model:
    """Compiles a torch.nn.Module, an ExportedProgram, or a model file of any format.

    `example_inputs` is one tensor, a tuple of arguments or a dict of keywords. `dynamic_shapes`
    goes to torch.export. `shapes` gives the sizes to compile for, by input name: (1, 3, 64, 64),
    (1, (1, 512)) for a range, or a list of several. An unbounded size is otherwise the example's.
    The rest are the command line's options.
    """
    args, kwargs = split_inputs(example_inputs) if example_inputs is not None else (None, {})
    if isinstance(model, str | os.PathLike | bytes):
        source = _open(model)
    else:
        from pippin import _torch

        if kwargs and not _torch.names_parameters(model, kwargs):
            args, kwargs = (example_inputs,), {}
        contents = _torch.export(model, args, kwargs, dynamic_shapes)
        source = _core.load_bytes(contents, type(model).__name__)
        if args is None and getattr(model, "example_inputs", None):
            args, kwargs = model.example_inputs

    result = Model(source, _core.RunOptions("", threads, simulate))
    if args is not None:
        result._example = result._interface.arrays(result._interface.flatten(args, kwargs))
    options = result._options
    options.shapes = [
        f"{name}={_spell(shape)}"
        for name, given in (shapes or {}).items()
        for shape in _listed(given)
    ]
    options.precision, options.min_psnr, options.min_os = precision, min_psnr, min_os or ""
    options.backends = ",".join(_names(backends)) or "cpu"
    options.cpu_ops, options.cpu_nodes = _names(cpu_ops), _names(cpu_nodes)
    options.require_full = require_full
    result._file, notes = _core.compile(source, options, result._example, threads)
    result.notes += notes
    return result


def _open(model: Path | bytes) -> _core.File:
    if isinstance(model, bytes):
        return _core.load_bytes(model, "the model")
    return _core.load_path(os.fspath(model))


def _names(names: Iterable[str]) -> list[str]:
    return names.split(",") if isinstance(names, str) else list(names)


def _listed(given: Any) -> list[Shape]:
    several = isinstance(given, list) and not any(isinstance(item, int) for item in given)
    return given if several else [given]


def _spell(shape: Shape) -> str:
    if isinstance(shape, str):
        return shape
    return "x".join("..".join(map(str, s)) if isinstance(s, tuple) else str(s) for s in shape)
