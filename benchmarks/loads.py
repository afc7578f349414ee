"""The second table of scaling.py: models that are wide, deep or cut into many parts, in use."""

import resource
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from commands import BINARY, run, run_with_peak
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

ONCE = ("--threads", "1", "--runs", "1", "--warmup", "0")


def model_of(
    nodes: list[onnx.NodeProto],
    inputs: dict[str, list[int]],
    outputs: list[str],
    constants: dict[str, Any] | None = None,
) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "generated",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def ports(count: int) -> onnx.ModelProto:
    """Each input has an output of its own."""
    nodes = [make_node("Abs", [f"in{i}"], [f"out{i}"]) for i in range(count)]
    return model_of(nodes, {f"in{i}": [8] for i in range(count)}, [n.output[0] for n in nodes])


def pieces(count: int) -> onnx.ModelProto:
    nodes = [make_node("Add", ["x", f"shift{i}"], [f"piece{i}"]) for i in range(count)]
    joined = make_node("Concat", [node.output[0] for node in nodes], ["y"], axis=0)
    shifts = {f"shift{i}": np.float32(i + 1) for i in range(count)}
    return model_of([*nodes, joined], {"x": [1, 8]}, ["y"], shifts)


def selections(count: int) -> onnx.ModelProto:
    """Each output keeps the elements above a threshold of its own."""
    nodes = []
    for i in range(count):
        nodes.append(make_node("Greater", ["x", f"level{i}"], [f"above{i}"]))
        nodes.append(make_node("NonZero", [f"above{i}"], [f"where{i}"]))
        nodes.append(make_node("Gather", ["x", f"where{i}"], [f"kept{i}"]))
    levels = {f"level{i}": np.float32(i / count) for i in range(count)}
    return model_of(nodes, {"x": [8]}, [f"kept{i}" for i in range(count)], levels)


def layers(count: int) -> onnx.ModelProto:
    """Every value takes 4 MB, and only two are needed at a time."""
    nodes = [make_node(("Erf", "Abs")[i % 2], [f"x{i}"], [f"x{i + 1}"]) for i in range(count)]
    return model_of(nodes, {"x0": [1024, 1024]}, [f"x{count}"])


def spectrogram(frame: int) -> onnx.ModelProto:
    """The frames overlap by half, so the arithmetic grows in step with their length."""
    node = make_node("STFT", ["x", "hop", "", "frame"], ["y"])
    return model_of([node], {"x": [1, 1 << 16, 1]}, ["y"], {"hop": frame // 2, "frame": frame})


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def command_seconds(command: str, *options: str) -> Callable[[Path], float]:
    def measure(model: Path) -> float:
        start = children_seconds()
        run(BINARY, command, model, *options)
        return children_seconds() - start

    return measure


def call_milliseconds(path: Path) -> float:
    """The quickest of ten calls from Python."""
    sys.path.insert(0, str(Path(BINARY).parent / "python"))
    import pippin

    model = pippin.load(path, threads=1)
    feed = {info.name: np.ones([*map(int, info.shape)], np.float32) for info in model.inputs}
    times = timeit.repeat(lambda: model.predict(feed), timer=time.process_time, number=1, repeat=10)
    return min(times) * 1000


def partitioned_megabytes(model: Path) -> float:
    program = model.with_suffix(".pippin")
    run(BINARY, "compile", model, "-o", program, "--cpu-ops", "Abs", "--keep-small-partitions")
    return run_with_peak(BINARY, "bench", program, "--simulate", *ONCE)[1]


def report_megabytes(model: Path) -> float:
    return run_with_peak(BINARY, "inspect", model, "--html", model.with_suffix(".html"))[1]


@dataclass
class Load:
    draw: Callable[[int], onnx.ModelProto]
    size: int  # The larger of the two; the other is a tenth of it.
    counted: str
    measure: Callable[[Path], float]
    measured: str

    def row(self, runs: int, folder: Path) -> list[str]:
        models = []
        for size in (self.size // 10, self.size):
            models.append(folder / f"{self.draw.__name__}-{size}.onnx")
            onnx.save(self.draw(size), models[-1])
        small, large = np.median([list(map(self.measure, models)) for _ in range(runs)], axis=0)
        figures = [f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}"]
        return [f"{self.size:,} {self.counted}", self.measured, *figures]


FIRST_RUN = command_seconds("bench", *ONCE), "load and first run (s)"
CALL = call_milliseconds, "a call (ms)"
LOADS = {
    "call": Load(ports, 20_000, "inputs and outputs", *CALL),
    "ports": Load(ports, 20_000, "inputs and outputs", *FIRST_RUN),
    "check": Load(ports, 20_000, "inputs and outputs", command_seconds("check"), "`check` (s)"),
    "pieces": Load(pieces, 20_000, "concatenated pieces", *FIRST_RUN),
    "selections": Load(selections, 6_700, "sizes that depend on data", *FIRST_RUN),
    "spectrogram": Load(spectrogram, 4_000, "samples in an STFT frame", *CALL),
    "partitions": Load(layers, 100, "partitions", partitioned_megabytes, "peak memory (MB)"),
    "report": Load(layers, 100, "layers", report_megabytes, "`inspect --html` (MB)"),
}
HEADER = ["Model", "Measure", "At a tenth of the size", "At full size", "Ratio"]
