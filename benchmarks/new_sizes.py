#!/usr/bin/env python3
"""Times what a new input size costs: the first run at that size, less the second.

Example: new_sizes.py detector.onnx 1x3xNx320 --sizes 64 96 128 160
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from engines import OnnxRuntime, Pippin
from report import BASELINE, PIPPIN, markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("shape", help="of every input, with N for the size that changes")
    parser.add_argument("--sizes", nargs="+", type=int, required=True)
    options = parser.parse_args()

    sessions = {}
    for name, engine in {PIPPIN: Pippin(), BASELINE: OnnxRuntime()}.items():
        sessions[name] = engine.session_maker()(options.model, 1)  # One thread: no pool spins.
    types = {i.name: i.type[len("tensor(") : -1] for i in sessions[BASELINE].get_inputs()}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in sessions}
    for size in options.sizes:
        shape = [int(part) for part in options.shape.replace("N", str(size)).split("x")]
        inputs = {n: np.ones(shape, "float32" if t == "float" else t) for n, t in types.items()}
        for name, session in sessions.items():
            start = time.perf_counter()
            session.run(None, inputs)
            middle = time.perf_counter()
            session.run(None, inputs)
            runs[name].append((1000 * (middle - start), 1000 * (time.perf_counter() - middle)))

    rows = []
    for name, pairs in runs.items():  # The first size of all packs the weights too.
        columns = zip(*((first, second, first - second) for first, second in pairs[1:]))
        rows.append([name, *(f"{statistics.median(column):.2f}" for column in columns)])
    print(markdown(["Engine", "First run (ms)", "Second run (ms)", "Difference (ms)"], rows))


if __name__ == "__main__":
    main()
