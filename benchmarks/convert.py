#!/usr/bin/env python3
"""Times Pippin beside coremltools, from .pt2 to .mlpackage, and prints a Markdown table.

Both load the file, convert it for iOS 17 in their default precision, and save it. Pippin's time is
that of its whole process, with its trial run unless --precision leaves that out.
coremltools' time leaves out its process's start and its imports, even the lazy ones.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from commands import BINARY, CommandError, run, run_with_peak
from report import markdown


@dataclass
class Cost:
    seconds: float
    peak_mb: float


@dataclass
class Row:
    model: str
    weights_mb: float
    pippin: Cost
    coremltools: Cost | None

    @property
    def limit_mb(self) -> float:
        return 1.5 * self.weights_mb + 50


def weights_megabytes(model: Path) -> float:
    with zipfile.ZipFile(model) as archive:
        sizes = [
            entry.file_size
            for entry in archive.infolist()
            if Path(entry.filename).parent.name in ("weights", "constants")
            and not entry.filename.endswith(".json")
        ]
    return sum(sizes) / (1 << 20)


def time_coremltools_here(model: Path, folder: Path) -> float:
    import coremltools
    import torch

    def convert(source: Path) -> None:
        # coremltools takes only the ATen dialect, and this is the least that gives it.
        program = torch.export.load(source).run_decompositions({})
        target = coremltools.target.iOS17
        converted = coremltools.convert(
            program, minimum_deployment_target=target, skip_model_load=True
        )
        converted.save(str(folder / f"{source.stem}.mlpackage"))

    # A model of one layer sets off the imports that wait for first use.
    tiny = torch.export.export(torch.nn.Linear(2, 2).eval(), (torch.zeros(1, 2),))
    torch.export.save(tiny, folder / "warm-up.pt2")
    convert(folder / "warm-up.pt2")

    start = time.perf_counter()
    convert(model)
    return time.perf_counter() - start


def measure_coremltools(model: Path) -> Cost | None:
    try:
        output, peak = run_with_peak(sys.executable, __file__, model, "--coremltools-process")
    except CommandError as error:
        print(f"coremltools cannot convert {model.stem}: {error}\n")
        return None
    return Cost(float(output.split()[-1]), peak)


def measure_pippin(model: Path, folder: Path, runs: int, precision: str) -> Cost:
    package = folder / "model.mlpackage"
    command = [BINARY, "compile", model, "-o", package, "--precision", precision]
    _, peak = run_with_peak(*command)  # Also brings the file into the page cache, for both.
    times = []
    for _ in range(runs):
        shutil.rmtree(package)
        times.append(run(*command).seconds)
    return Cost(statistics.median(times), peak)


def table(rows: list[Row]) -> str:
    header = ["Model", "Weights (MB)", "Pippin (s)", "coremltools (s)", "Times faster"]
    header += ["Pippin's peak (MB)", "Limit (MB)", "coremltools' peak (MB)"]
    lines, ratios = [], []
    for row in rows:
        peer = ["–"] * 3
        if row.coremltools:
            ratios.append(row.coremltools.seconds / row.pippin.seconds)
            peer = [f"{row.coremltools.seconds:.1f}", f"{ratios[-1]:.0f}"]
            peer.append(f"{row.coremltools.peak_mb:.0f}")
        peak = f"{row.pippin.peak_mb:.0f}{' (over)' * (row.pippin.peak_mb >= row.limit_mb)}"
        own = [row.model, f"{row.weights_mb:.0f}", f"{row.pippin.seconds:.3f}"]
        lines.append([*own, *peer[:2], peak, f"{row.limit_mb:.0f}", peer[2]])
    if ratios:
        mean = f"**{statistics.geometric_mean(ratios):.0f}**"
        lines.append(["Geometric mean", "", "", "", mean, "", "", ""])
    return markdown(header, lines) + "\n\nThe limit is 1.5 times the weights plus 50 MB."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".pt2 files, or folders of them")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just the models of these names")
    parser.add_argument("--runs", type=int, default=5, help="of Pippin; the median counts")
    parser.add_argument("--precision", default="auto", help="Pippin's")
    parser.add_argument("--without-coremltools", action="store_true")
    parser.add_argument("--coremltools-process", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    models = [x for p in options.models for x in (sorted(p.glob("*.pt2")) if p.is_dir() else [p])]
    models = [model for model in models if not options.only or model.stem in options.only]
    if not models:
        parser.error("there is no such .pt2 file; tools/make_zoo.py writes some")

    with tempfile.TemporaryDirectory() as folder:
        if options.coremltools_process:
            print(time_coremltools_here(models[0], Path(folder)))
            return
        rows = []
        for model in models:
            pippin = measure_pippin(model, Path(folder), options.runs, options.precision)
            peer = None if options.without_coremltools else measure_coremltools(model)
            rows.append(Row(model.stem, weights_megabytes(model), pippin, peer))
    print(table(rows))


if __name__ == "__main__":
    main()
