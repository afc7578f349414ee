#!/usr/bin/env python3
"""Times `pippin compile` on generated graphs of two sizes, and prints a Markdown table.

The tensors are tiny, so the time goes to the graph. If every step is linear, the ratio of the times
is near that of the sizes. A second table does the same for models in use, in processor time and
memory: loads.py describes them.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loads
import numpy as np
import onnx
from commands import BINARY, run
from onnx import TensorProto, helper, numpy_helper
from report import markdown

WIDTH = 8
PICTURE = [1, WIDTH, 4, 4]


class Draft:
    """An ONNX graph from one input, `x`. No two weights are equal, so none can be merged."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="generated")
        self.random = np.random.default_rng(0)

    def constant(self, array: Any) -> str:
        name = f"weight{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(0.05, 0.2, shape).astype(np.float32))

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"/layers.{len(self.graph.node)}/{op}"
        self.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def is_short_of(self, nodes: int) -> bool:
        return len(self.graph.node) < nodes


def chain(draft: Draft, nodes: int) -> str:
    x = "x"
    while draft.is_short_of(nodes):
        x = draft.add("Conv", x, draft.weight(WIDTH, WIDTH, 1, 1))
        x = draft.add("BatchNormalization", x, *(draft.weight(WIDTH) for _ in range(4)))
        x = draft.add("Tanh", x)
    return x


def transformer(draft: Draft, nodes: int) -> str:
    """Residual blocks of a flexible length, with norms and attention spelt out as exporters do."""
    add = draft.add
    epsilon, scale = draft.constant(np.float32(1e-5)), draft.constant(np.float32(0.5))
    first, last, heads = draft.constant([0]), draft.constant([-1]), draft.constant([2, WIDTH // 2])

    def norm(x: str) -> str:
        centred = add("Sub", x, add("ReduceMean", x, last))
        variance = add("ReduceMean", add("Mul", centred, centred), last)
        unit = add("Div", centred, add("Sqrt", add("Add", variance, epsilon)))
        return add("Add", add("Mul", unit, draft.weight(WIDTH)), draft.weight(WIDTH))

    def linear(x: str) -> str:
        return add("Add", add("MatMul", x, draft.weight(WIDTH, WIDTH)), draft.weight(WIDTH))

    def by_head(x: str, perm: list[int]) -> str:
        shape = add("Concat", add("Gather", add("Shape", x), first), heads, axis=0)
        return add("Transpose", add("Reshape", linear(x), shape), perm=perm)

    x = "x"
    while draft.is_short_of(nodes):
        h = norm(x)
        scores = add("Mul", add("MatMul", by_head(h, [1, 0, 2]), by_head(h, [1, 2, 0])), scale)
        mixed = add("MatMul", add("Softmax", scores), by_head(h, [1, 0, 2]))
        joined = add("Reshape", add("Transpose", mixed, perm=[1, 0, 2]), add("Shape", x))
        x = add("Add", x, linear(joined))
        x = add("Add", x, linear(add("Relu", linear(norm(x)))))
    return x


def fan_out(draft: Draft, nodes: int) -> str:
    branches = []
    while draft.is_short_of(nodes - 1):
        branches.append(draft.add("Relu", draft.add("Conv", "x", draft.weight(2, WIDTH, 1, 1))))
    return draft.add("Concat", *branches, axis=1)


def alternating(draft: Draft, nodes: int) -> str:
    """Core ML declines cubic sampling, so every node is a partition."""
    x, grid = "x", draft.weight(1, 4, 4, 2)
    while draft.is_short_of(nodes):
        x = draft.add("Conv", x, draft.weight(WIDTH, WIDTH, 1, 1))
        x = draft.add("GridSample", x, grid, mode="cubic")
    return x


def growing(draft: Draft, nodes: int) -> str:
    """Every layer has a flexible size of its own."""
    x, pads = "x", draft.constant([1, 0, 0, 0])
    while draft.is_short_of(nodes):
        x = draft.add("Tanh", draft.add("Pad", x, pads))
    return x


def inserts(draft: Draft, nodes: int) -> str:
    """A list grows by one tensor at a time, and is then joined."""
    items = draft.add("SequenceEmpty")
    while draft.is_short_of(nodes - 1):
        items = draft.add("SequenceInsert", items, draft.add("Mul", "x", draft.weight(WIDTH, 1, 1)))
    return draft.add("ConcatFromSequence", items, axis=0)


def filters(draft: Draft, nodes: int) -> str:
    """Each step keeps some of the elements, so the data decides every size."""
    x = "x"
    while draft.is_short_of(nodes):
        x = draft.add("Tanh", draft.add("Compress", x, draft.add("Greater", x, draft.weight())))
    return x


@dataclass
class Family:
    draw: Callable[[Draft, int], str]
    input_shape: list[Any]
    options: tuple[str, ...] = ()
    endings: tuple[str, ...] = (".mlpackage", ".pippin")

    def save(self, nodes: int, path: Path) -> None:
        draft = Draft()
        graph, output = draft.graph, self.draw(draft, nodes)
        graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input_shape))
        graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)


FLEXIBLE = ("--shape", f"x=1..16x{WIDTH}")
EVERY_PART = ("--keep-small-partitions",)
FAMILIES = {
    "chain": Family(chain, PICTURE),
    "transformer": Family(transformer, ["length", WIDTH], FLEXIBLE),
    "fan-out": Family(fan_out, PICTURE),
    "fan-out-cut": Family(fan_out, PICTURE, ("--cpu-ops", "Concat", *EVERY_PART), (".pippin",)),
    "alternating": Family(alternating, PICTURE, EVERY_PART, (".pippin",)),
    "growing": Family(growing, ["length", WIDTH], FLEXIBLE),
    "inserts": Family(inserts, PICTURE),
    "filters": Family(filters, [WIDTH], endings=(".pippin",)),
}


def time_compile(model: Path, ending: str, options: tuple[str, ...], in_cpu: bool) -> float:
    output = model.with_suffix(ending)
    if output.is_dir():
        shutil.rmtree(output)
    output.unlink(missing_ok=True)
    finished = run(BINARY, "compile", model, "-o", output, *options)
    return finished.cpu_seconds if in_cpu else finished.seconds


def measure(name: str, sizes: list[int], runs: int, folder: Path, in_cpu: bool) -> list[list[str]]:
    family, rows = FAMILIES[name], []
    models = [folder / f"{name}-{nodes}.onnx" for nodes in sizes]
    for nodes, model in zip(sizes, models, strict=True):
        if not model.exists():
            family.save(nodes, model)
    for ending in family.endings:
        rounds = [
            [time_compile(x, ending, family.options, in_cpu) for x in models] for _ in range(runs)
        ]
        small, large = np.median(rounds, axis=0)
        rows.append([name, ending, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*FAMILIES, *loads.LOADS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--nodes", nargs=2, type=int, default=[5_000, 50_000])
    parser.add_argument("--runs", type=int, default=3, help="the median counts")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the graphs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if families := [name for name in options.only if name in FAMILIES]:
            rows = [
                x
                for n in families
                for x in measure(n, options.nodes, options.runs, folder, options.cpu_time)
            ]
            sizes = [f"{n:,} nodes (s)" for n in options.nodes]
            print(markdown(["Graph", "To", *sizes, "Ratio"], rows), end="\n\n")
        if chosen := [load for name, load in loads.LOADS.items() if name in options.only]:
            print(markdown(loads.HEADER, [load.row(options.runs, folder) for load in chosen]))


if __name__ == "__main__":
    main()
