"""Runs a converter in a process of its own, and measures it."""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("PIPPIN_BINARY", str(HERE.parent / "build" / "pippin"))


class CommandError(Exception):
    pass


@dataclass
class Finished:
    output: str
    seconds: float
    cpu_seconds: float


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(*command: object) -> Finished:
    start, cpu_start = time.perf_counter(), cpu_seconds_of_children()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        last_lines = result.stderr.strip().splitlines() or [""]
        raise CommandError(f"exit status {result.returncode}: {last_lines[-1][:160]}")
    return Finished(
        result.stdout, time.perf_counter() - start, cpu_seconds_of_children() - cpu_start
    )


def run_with_peak(*command: object) -> tuple[str, float]:
    """The command's output, and its peak resident memory in MB, mapped files included."""
    measured = run(sys.executable, HERE / "peak_memory.py", *command).output
    output, _, peak = measured.rstrip().rpartition("\n")
    return output, float(peak)
