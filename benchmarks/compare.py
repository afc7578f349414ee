#!/usr/bin/env python3
"""Times Pippin beside other CPU engines, and prints Markdown tables.

Each MODEL is an ONNX file or a folder of them, such as tools/make_zoo.py writes. Its inputs come
from NAME.in.npz beside it, or else from its entry in the folder's models.json. A quantized model
has the float model's outputs beside it, as NAME.float.npz, and is held to those.
"""

import argparse
import hashlib
import json
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from commands import BINARY, CommandError, run
from engines import ENGINES
from numpy.typing import NDArray
from report import BASELINE, PIPPIN, Row, Startup, chart, latency_table, startup_table
from worker import EngineError, Worker

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("PIPPIN_CACHE", Path.home() / ".cache" / "pippin"))
TOLERANCE = 3e-4  # Of an output's largest magnitude.
PEER_TOLERANCE = 1e-2  # Some peers approximate GELU; they are timed all the same.
QUANTIZED_MARGIN = 2  # Decibels of PSNR that an engine may be below the baseline.


@dataclass
class Model:
    path: Path
    inputs: Path
    name: str

    def start(self, engine: str, threads: int) -> Worker:
        identity = f"{self.path.resolve()} {self.path.stat().st_mtime}"
        folder = CACHE / "peers" / hashlib.sha256(identity.encode()).hexdigest()[:16] / engine
        folder.mkdir(parents=True, exist_ok=True)
        return Worker(engine, self.path.resolve(), self.inputs, threads, folder)

    def float_outputs(self) -> list[NDArray[Any]]:
        """Empty unless the model is quantized."""
        saved = self.path.with_suffix(".float.npz")
        return list(np.load(saved).values()) if saved.exists() else []

    def gflop(self) -> float:
        command = [BINARY, "bench", self.path, "-i", self.inputs, "--profile", "--json"]
        report = json.loads(run(*command, "--runs", 1, "--warmup", 0).output)
        return float(sum(step["flops"] for step in report.get("profile", []))) / 1e9


def listed_inputs(model: Path) -> dict[str, Any] | None:
    for folder in model.parents[:2]:
        if (listing := folder / "models.json").exists():
            return json.loads(listing.read_text()).get(model.relative_to(folder).as_posix())
    return None


def find_inputs(model: Path, scratch: Path) -> Path:
    saved = model.with_suffix(".in.npz")
    if saved.exists():
        return saved
    entry = listed_inputs(model.absolute())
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


def worst_psnr(actual: list[NDArray[Any]], expected: list[NDArray[Any]]) -> float:
    if [a.size for a in actual] != [e.size for e in expected]:
        raise EngineError("its outputs have other sizes than the float model's")
    errors = [
        np.sqrt(np.mean((got.ravel() - want.astype(np.float64).ravel()) ** 2)) / np.abs(want).max()
        for got, want in zip(actual, expected)
    ]
    return float(-20 * np.log10(np.max([*errors, 1e-10])))


def check_psnr(psnr: float, baseline: float) -> None:
    if not psnr >= baseline - QUANTIZED_MARGIN:
        raise EngineError(f"it is at {psnr:.1f} dB from the float model, {BASELINE} {baseline:.1f}")


def take_turns(workers: dict[str, Worker], options: argparse.Namespace) -> dict[str, float]:
    """Each engine's median turn. Turns are short, so that a slow spell falls on all engines."""
    turns: dict[str, list[float]] = {engine: [] for engine in workers}
    for _ in range(options.rounds):
        for engine, worker in workers.items():
            turns[engine].append(worker.turn(options.seconds))
    return {engine: statistics.median(times) for engine, times in turns.items()}


def compare(model: Model, threads: int, options: argparse.Namespace, notes: set[str]) -> Row | None:
    """None if Pippin or the baseline fails."""
    workers: dict[str, Worker] = {}
    expected: list[NDArray[Any]] = []
    floats = model.float_outputs()
    psnr: dict[str, float] = {}
    with ExitStack() as stack:
        for engine in [BASELINE, PIPPIN, *options.peers]:
            try:
                worker = stack.enter_context(model.start(engine, threads))
                outputs = worker.outputs()
                expected = expected or outputs
                if floats:
                    psnr[engine] = worst_psnr(outputs, floats)
                    check_psnr(psnr[engine], psnr[BASELINE])
                else:
                    limit = TOLERANCE if engine == PIPPIN else PEER_TOLERANCE
                    check_outputs(outputs, expected, limit)
                workers[engine] = worker
            except EngineError as error:
                notes.add(f"{engine} was not timed on {model.name}: {error}")
                if engine not in options.peers:
                    return None
        return Row(model.name, model.gflop(), take_turns(workers, options), psnr)


def measure_startup(model: Model, threads: int) -> dict[str, Startup]:
    """The median of three new processes for Pippin and the baseline, in turn."""
    samples: dict[str, list[Startup]] = {PIPPIN: [], BASELINE: []}
    for _ in range(3):
        for engine, found in samples.items():
            with model.start(engine, threads) as worker:
                found.append(Startup(**worker.startup))
    return {
        engine: Startup(*map(statistics.median, zip(*map(astuple, found))))
        for engine, found in samples.items()
    }


def fma_peak(scratch: Path) -> float | None:
    """GFLOP/s of one core, or None if there is no C compiler to find out with."""
    try:
        flags = ["-O2", "-march=native", "-ffp-contract=fast"]
        run("cc", *flags, HERE / "fma_peak.c", "-o", scratch / "fma_peak")
        return float(run(scratch / "fma_peak").output)
    except (CommandError, OSError):
        return None


def hold_to_avx2(scratch: Path) -> None:
    """Holds every process that is started from now on."""
    library = scratch / "hide_avx512.so"
    run("cc", "-O2", "-shared", "-fPIC", HERE / "hide_avx512.c", "-o", library)
    os.environ["LD_PRELOAD"] = str(library)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="*", type=Path, default=[CACHE / "zoo"])
    peers = [name for name in ENGINES if name not in (PIPPIN, BASELINE)]
    parser.add_argument("--peers", nargs="+", choices=peers, default=[], help=f"besides {BASELINE}")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.04, help="of timing in each turn")
    parser.add_argument("--avx2", action="store_true", help="hide wider instructions; Linux only")
    parser.add_argument("--chart", type=Path, metavar="OUT.svg", help="for the first --threads")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    paths = [p for m in options.models for p in (sorted(m.glob("*.onnx")) if m.is_dir() else [m])]
    if not paths or not all(path.is_file() for path in paths):
        sys.exit(f"no such models; to make the zoo, run tools/make_zoo.py {CACHE / 'zoo'}")
    notes: set[str] = set()
    tables: dict[int, list[Row]] = {threads: [] for threads in options.threads}
    startups: dict[str, dict[str, Startup]] = {}
    first = options.threads[0]
    with tempfile.TemporaryDirectory() as scratch:
        if options.avx2:
            hold_to_avx2(Path(scratch))
        peak = fma_peak(Path(scratch))
        for path in paths:
            is_repeat = path.stem in startups
            name = f"{path.parent.name}/{path.stem}" if is_repeat else path.stem
            print(name, file=sys.stderr)
            model = Model(path, find_inputs(path, Path(scratch)), name)
            for threads, rows in tables.items():
                if row := compare(model, threads, options, notes):
                    rows.append(row)
                    if threads == first:
                        startups[row.model] = measure_startup(model, threads)

    engines = [PIPPIN, BASELINE, *options.peers]
    for threads, rows in tables.items():
        if rows:
            table = latency_table(rows, engines, peak and peak * threads)
            print(f"Threads: {threads}\n\n{table}\n")
    if startups:
        print(f"Start-up and memory; threads: {first}\n\n{startup_table(startups)}\n")
        if options.chart:
            title = f"Speed relative to {BASELINE}, fp32; threads: {first}"
            options.chart.write_text(chart(tables[first], engines, title))
    if peak:
        notes.add(f"FMA peak of one core: {peak:.0f} GFLOP/s")
    print("\n".join(f"- {note}" for note in sorted(notes)))
    sys.exit(0 if all(len(rows) == len(paths) for rows in tables.values()) else 1)


if __name__ == "__main__":
    main()
