#!/usr/bin/env python3
"""Times Pippin beside other CPU engines, and prints Markdown tables.

Each MODEL is an ONNX file or a folder of them, such as tools/make_zoo.py writes. Its inputs come
from NAME.in.npz beside it, or else from its entry in the folder's models.json.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES
from numpy.typing import NDArray
from report import BASELINE, PIPPIN, Measurement, Row, chart, latency_table, startup_table

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("PIPPIN_CACHE", Path.home() / ".cache" / "pippin"))
BINARY = os.environ.get("PIPPIN_BINARY", str(HERE.parent / "build" / "pippin"))
TOLERANCE = 3e-4  # Of an output's largest magnitude.
PEER_TOLERANCE = 1e-2  # Some peers approximate GELU; they are timed all the same.


class EngineError(Exception):
    pass


def output_of(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        last_lines = result.stderr.strip().splitlines() or [""]
        raise EngineError(f"exit status {result.returncode}: {last_lines[-1][:160]}")
    return result.stdout


@dataclass
class Model:
    path: Path
    inputs: Path

    def command(self, engine: str, action: str, threads: int) -> list[object]:
        common = [self.path, "-i", self.inputs, "--threads", threads]
        if engine == PIPPIN:
            return [BINARY, action, *common, *(["--json"] if action == "bench" else [])]
        identity = f"{self.path.resolve()} {self.path.stat().st_mtime}"
        folder = CACHE / "peers" / hashlib.sha256(identity.encode()).hexdigest()[:16] / engine
        folder.mkdir(parents=True, exist_ok=True)
        return [sys.executable, HERE / "engines.py", engine, *common, "--folder", folder]

    def outputs(self, engine: str, threads: int) -> list[NDArray[Any]]:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "outputs.npz")
            output_of(*self.command(engine, "run", threads), "-o", saved)
            with np.load(saved) as arrays:
                return list(arrays.values())

    def gflop(self) -> float:
        report = json.loads(output_of(*self.command(PIPPIN, "bench", 1), "--runs", 1, "--profile"))
        return float(sum(step["flops"] for step in report.get("profile", []))) / 1e9

    def measure(self, engine: str, threads: int, seconds: float) -> Measurement:
        command = [*self.command(engine, "bench", threads), "--seconds", seconds]
        text, peak = output_of(sys.executable, "-S", HERE / "peak_memory.py", *command).rsplit(
            maxsplit=1
        )
        report = json.loads(text)
        return Measurement(
            latency_ms=report["median_ms"],
            startup_ms=report["load_ms"] + report["first_run_ms"],
            memory_mb=max(float(peak) - report.get("baseline_mb", 0), 0.1),
        )


def find_inputs(model: Path, scratch: Path) -> Path:
    saved, listing = model.with_suffix(".in.npz"), model.with_name("models.json")
    if saved.exists():
        return saved
    entry = json.loads(listing.read_text()).get(model.name) if listing.exists() else None
    if entry is None:
        sys.exit(f"{model} has no inputs: save them as {saved}")
    random = np.random.default_rng(0)
    arrays: dict[str, Any] = {}
    for name, wanted in entry.items():
        low, high = wanted.get("range") or [wanted["value"]] * 2
        arrays[name] = np.asarray(random.uniform(low, high, wanted["shape"]), wanted["dtype"])
    made = Path(tempfile.mkdtemp(dir=scratch), "inputs.npz")
    np.savez(made, **arrays)
    return made


def check_outputs(actual: list[NDArray[Any]], expected: list[NDArray[Any]], limit: float) -> None:
    if [a.size for a in actual] != [e.size for e in expected]:
        raise EngineError(f"its outputs have other sizes than {BASELINE}'s")
    for got, want in zip(actual, expected):
        wide = want.astype(np.float64).ravel()
        error = np.abs(got.ravel() - wide).max(initial=0) / np.abs(wide).max(initial=1e-3)
        if not error <= limit:
            raise EngineError(f"an output differs from {BASELINE}'s by {error:.1e} of its peak")


def compare(model: Model, options: argparse.Namespace, notes: list[str]) -> dict[int, Row]:
    """Rows by number of threads; none if Pippin or the baseline fails."""
    engines = []
    expected: list[NDArray[Any]] = []
    for engine in [BASELINE, PIPPIN, *options.peers]:
        try:
            for threads in options.threads if engine == PIPPIN else options.threads[-1:]:
                outputs = model.outputs(engine, threads)
                expected = expected or outputs
                check_outputs(outputs, expected, TOLERANCE if engine == PIPPIN else PEER_TOLERANCE)
            engines.append(engine)
        except EngineError as error:
            notes.append(f"{engine} was not timed on {model.path.stem}: {error}")
            if engine not in options.peers:
                return {}

    gflop, rows = model.gflop(), {}
    for threads in options.threads:
        # The engines take turns, so that a slow spell of the machine falls on all of them.
        rounds = [
            {engine: model.measure(engine, threads, options.seconds) for engine in engines}
            for _ in range(options.rounds)
        ]
        rows[threads] = Row(model.path.stem, gflop)
        for engine in engines:
            columns = zip(*(vars(turn[engine]).values() for turn in rounds))
            rows[threads].engines[engine] = Measurement(*map(statistics.median, columns))
    return rows


def fma_peak(scratch: Path) -> float | None:
    """GFLOP/s of one core, or None if there is no C compiler to find out with."""
    try:
        flags = ["-O2", "-march=native", "-ffp-contract=fast"]
        output_of("cc", *flags, HERE / "fma_peak.c", "-o", scratch / "fma_peak")
        return float(output_of(scratch / "fma_peak"))
    except (EngineError, OSError):
        return None


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="*", type=Path, default=[CACHE / "zoo"])
    peers = [name for name in ENGINES if name != BASELINE]
    parser.add_argument("--peers", nargs="+", choices=peers, default=[], help=f"besides {BASELINE}")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing in each turn")
    parser.add_argument("--chart", type=Path, metavar="OUT.svg", help="for the first --threads")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    paths = [p for m in options.models for p in (sorted(m.glob("*.onnx")) if m.is_dir() else [m])]
    if not paths or not all(path.is_file() for path in paths):
        sys.exit(f"no such models; to make the zoo, run tools/make_zoo.py {CACHE / 'zoo'}")
    notes: list[str] = []
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        peak = fma_peak(Path(scratch))
        for path in paths:
            print(path.stem, file=sys.stderr)
            results.append(compare(Model(path, find_inputs(path, Path(scratch))), options, notes))

    engines = [PIPPIN, BASELINE, *options.peers]
    tables = {n: [rows[n] for rows in results if rows] for n in options.threads}
    if any(results):
        for threads, rows in tables.items():
            print(f"Threads: {threads}\n")
            print(latency_table(rows, engines, peak and peak * threads), end="\n\n")
        first = options.threads[0]
        print(f"Start-up and memory; threads: {first}\n\n{startup_table(tables[first])}\n")
        if options.chart:
            title = f"Speed relative to {BASELINE}, fp32; threads: {first}"
            options.chart.write_text(chart(tables[first], engines, title))
    if peak:
        notes.insert(0, f"FMA peak of one core: {peak:.0f} GFLOP/s")
    print("\n".join(f"- {note}" for note in notes))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
